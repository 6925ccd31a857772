"""Reads a .tstep file: whatever of it is intact."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from xxhash import xxh3_64_intdigest

from tensorstep.core.dtypes import dtype_named
from tensorstep.core.errors import TensorstepError
from tensorstep.core.mapped import MappedFile, release
from tensorstep.core.model import Array, Frame, Phase, Role, Site
from tensorstep.core.trace import trace_pb2
from tensorstep.core.trace.columns import COLUMNS, Columns, Form
from tensorstep.core.trace.framing import (
    BLOCK,
    ENTRY_HEAD,
    MAGIC,
    PREAMBLE,
    VERSION,
    aligned,
    from_message,
)
from tensorstep.core.trace.trace import Trace
from tensorstep.core.verdict import Outcome

_HELD_BLOCKS = 16  # that stay in memory while a value is verified
_HELD_BYTES = 1 << 26  # that stay in memory while the entries are read


def read_tstep(path: Path) -> Trace | None:
    """The trace in a .tstep file; None if the path is something else."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        preamble = file.read(PREAMBLE.size)
        if len(preamble) < PREAMBLE.size or not preamble.startswith(MAGIC):
            return None
        if (version := PREAMBLE.unpack(preamble)[1]) != VERSION:
            raise TensorstepError(
                f"{path} has trace format version {version}, and this tensorstep reads up to "
                f"version {VERSION}; upgrade tensorstep"
            )
        data = MappedFile(file.fileno())
    try:
        return _TraceFile(path, memoryview(data)).trace
    except (DecodeError, IndexError, ValueError) as error:
        raise TensorstepError(f"{path} is not a valid trace: {error}") from error


class _TraceFile:
    def __init__(self, path: Path, data: memoryview) -> None:
        self._path = path
        self._data = data
        self._end = PREAMBLE.size  # of the intact part
        self._frames: list[Frame] = []
        self._sites: list[Site] = []
        self._forms: list[Form] = []
        self._chunks: list[trace_pb2.Chunk] = []
        self._chunk_starts = [0]  # rows
        self._pieces: dict[str, tuple[int, Array]] = {}  # of each column, the chunk read last
        self._blobs: list[tuple[int, trace_pb2.Blob]] = []  # with their offsets in the file
        self._blob_starts = [0]  # positions in the stream of values
        self._verified: set[int] = set()
        self._columns = Columns(0, self._column, self._item)
        self.trace = Trace(self._sites, self._forms, self._columns, self._read)
        outcome, finished = None, False
        for entry in self._entries():
            self._take(entry)
            if entry.HasField("outcome"):
                outcome, finished = entry.outcome, entry.finished
        self._columns.count = sum(chunk.count for chunk in self._chunks)
        self._check_references()
        self._conclude(from_message(Outcome, outcome) if outcome else Outcome(), finished)

    def _entries(self) -> Iterator[trace_pb2.Entry]:
        data = self._data
        while (start := self._end + ENTRY_HEAD.size) <= len(data):
            size, checksum = ENTRY_HEAD.unpack_from(data, self._end)
            payload = data[start : start + size]
            if len(payload) < size or xxh3_64_intdigest(payload) != checksum:
                return
            entry, end = trace_pb2.Entry.FromString(payload), start + size  # type: ignore[arg-type]
            if entry.HasField("blob"):
                offset = aligned(end)
                if (end := offset + entry.blob.size) > len(data):
                    return
                self._blobs.append((offset, entry.blob))
                self._blob_starts.append(self._blob_starts[-1] + entry.blob.size)
            if end // _HELD_BYTES > self._end // _HELD_BYTES:
                release(data)  # the parsed entries are copies
            self._end = end
            yield entry

    def _take(self, entry: trace_pb2.Entry) -> None:
        for field, content in entry.ListFields():
            match field.name:
                case "chunk":
                    self._chunks.append(content)
                    self._chunk_starts.append(self._chunk_starts[-1] + content.count)
                case "frames":
                    self._frames += (Frame(f.file, f.line, f.function, f.user) for f in content)
                case "sites":
                    self._sites += map(self._site, content)
                case "forms":
                    self._forms += (Form(f.dtype, tuple(f.shape), f.device) for f in content)
                case "statements":
                    for statement in content:
                        lines = self.trace.source.setdefault(statement.file, {})
                        lines.update(enumerate(statement.text, statement.line))
                case "header":
                    self.trace.info.update(
                        program=content.program, rank=str(content.rank), producer=content.producer
                    )

    def _site(self, site: trace_pb2.Site) -> Site:
        stack = tuple([self._frames[number] for number in site.stack])
        kind = Phase(site.phase), Role(site.role)
        return Site(site.name, site.op, site.scope, *kind, stack, aliases=tuple(site.aliases))

    def _check_references(self) -> None:
        # The site column also proves the declared count, before anything that long is allocated.
        for name, table in (("site", self._sites), ("form", self._forms)):
            if self._columns.count and self._columns[name].max() >= len(table):
                raise ValueError(f"a row refers to a missing {name}")

    def _conclude(self, outcome: Outcome, finished: bool) -> None:
        trace = self.trace
        trace.outcome = outcome
        trace.stopped = bool(outcome.verdict or outcome.match or outcome.failure)
        if not finished:
            outcome.ops = int(np.count_nonzero(self._columns["slot"] == 0))
            outcome.steps = int(self._columns["step"][-1]) + 1 if self._columns.count else 0
            outcome.gaps.append("the trace is unfinished, so the end of the run is unknown")
            damage = f"cut off or damaged at byte {self._end}"
            state = damage if self._end < len(self._data) else "unfinished"
            trace.warnings.append(
                f"{self._path} is {state}; it holds {self._columns.count} tensors "
                f"in {outcome.steps} steps"
            )

    def _column(self, name: str) -> Array:
        dtype = np.dtype(COLUMNS[name][0])
        parts = [np.frombuffer(getattr(chunk, name), np.uint8) for chunk in self._chunks]
        packed = np.concatenate(parts or [np.empty(0, np.uint8)])  # faster than bytes.join
        packed.flags.writeable = False
        count = self._columns.count
        expected = int(self._columns["input_count"].sum()) if name == "inputs" else count
        if len(packed) != expected * dtype.itemsize:
            raise TensorstepError(f"{self._path} is not a valid trace: bad column {name}")
        column = np.frombuffer(packed, dtype)
        if name == "inputs" and expected and not 0 <= column.min() <= column.max() < count:
            raise TensorstepError(f"{self._path} is not a valid trace: an edge leads nowhere")
        if name == "step" and self._chunks and self._chunks[-1].first_step_row:
            column = column.copy()
            column[: self._chunks[-1].first_step_row] = 0
        return column

    def _item(self, name: str, row: int) -> Any:
        number = bisect_right(self._chunk_starts, row) - 1
        if name not in self._pieces or self._pieces[name][0] != number:
            chunk, dtype = self._chunks[number], np.dtype(COLUMNS[name][0])
            if len(packed := getattr(chunk, name)) != chunk.count * dtype.itemsize:
                raise TensorstepError(f"{self._path} is not a valid trace: bad column {name}")
            self._pieces[name] = number, np.frombuffer(packed, dtype)
        return self._pieces[name][1][row - self._chunk_starts[number]].item()

    def _read(self, row: int, index: Any) -> Array:
        form = self._forms[self._columns["form"][row]]
        dtype, shape = dtype_named(form.dtype), form.shape or ()
        size = math.prod(shape) * dtype.itemsize
        if not size:
            return np.asarray(np.empty(shape, dtype)[index])
        position = self._columns.at("value", row)
        number = bisect_right(self._blob_starts, position) - 1
        if number >= len(self._blobs) or position + size > self._blob_starts[number + 1]:
            raise TensorstepError(f"{self._path} is not a valid trace: a value lies outside it")
        offset = position - self._blob_starts[number]
        whole = np.ndarray(shape, dtype, self._data, self._blobs[number][0] + offset)
        keys = index if isinstance(index, tuple) else (index,)
        part = whole[keys if any(key is ... for key in keys) else (*keys, ...)]
        touched = part if part.base is not None and np.may_share_memory(part, whole) else whole
        for block in _blocks_under(touched, offset + _address(touched) - _address(whole)):
            self._verify(number, block)
        return part

    def _verify(self, number: int, block: int) -> None:
        offset, blob = self._blobs[number]
        start = offset + block * BLOCK
        if start not in self._verified:
            content = self._data[start : min(start + BLOCK, offset + blob.size)]
            if blob.checksums[block : block + 1] != [xxh3_64_intdigest(content)]:
                raise TensorstepError(f"the value is damaged in {self._path}, near byte {start}")
            self._verified.add(start)
            if not len(self._verified) % _HELD_BLOCKS:
                release(self._data)


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def _blocks_under(view: Array, start: int) -> list[int]:
    """The checksum blocks that a view touches, given the offset of its first element."""
    starts, low, high = np.array([start]), 0, view.itemsize - 1
    for length, stride in zip(view.shape, view.strides, strict=True):
        if abs(stride) > BLOCK:
            starts = np.add.outer(starts, np.arange(length) * stride).ravel()
        else:
            low, high = low + min(0, (length - 1) * stride), high + max(0, (length - 1) * stride)
    spans = {((at + low) // BLOCK, (at + high) // BLOCK) for at in starts.tolist()}
    return sorted({block for first, last in spans for block in range(first, last + 1)})
