"""The rows of a dump, and the Trace that they make."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from tensorstep.core.errors import NotRecordedError
from tensorstep.core.model import UNCHECKED, Array, Site, Stats
from tensorstep.core.trace.columns import Columns, Form, stats_columns
from tensorstep.core.trace.trace import Trace
from tensorstep.plugins.tfdbg.tensors import Reading, describe_tensor, elements, scan_kinds
from tensorstep.plugins.tfdbg.tfdbg_pb2 import TensorProto
from tensorstep.plugins.tfdbg.wire import SMALL, Refused, Route, read_hollow

UNREADABLE = (DecodeError, OSError, MemoryError)
NOT_DUMPED = Reading(absent="it was not dumped")


class Envelope(NamedTuple):
    """How a format wraps its tensors. `unwrap` takes a message and the number of a tensor in it."""

    route: Route
    unwrap: Callable[[bytes, int], TensorProto]


class Stored(NamedTuple):
    """Where the message that holds a tensor lies."""

    path: str
    start: int
    size: int
    envelope: Envelope
    number: int = 0

    def load(self) -> TensorProto:
        with open(self.path, "rb", buffering=0) as file:
            if self.size > SMALL:
                message = read_hollow(file.fileno(), self.start, self.size, self.envelope.route)
            else:
                file.seek(self.start)
                message = file.read(self.size)
        return self.envelope.unwrap(message, self.number)


@dataclass(slots=True, eq=False)
class Row:
    site: int
    slot: int
    time: float  # in seconds
    reading: Reading
    device: str = ""
    stored: Stored | None = None
    debug_op: str = ""
    listed: bool = True
    step: int = 0
    position: int = -1  # among the rows; negative until it has a place
    inputs: Sequence[Row] = ()


@contextmanager
def reading_file(path: str) -> Iterator[None]:
    """Turns whatever is wrong with a file into one line that names it."""
    try:
        yield
    except (*UNREADABLE, ValueError) as error:
        raise NotRecordedError(damage(path, error)) from error


@contextmanager
def collector_paused() -> Iterator[None]:
    """Loading makes many objects and no garbage. Searching them for it takes a third longer."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # make them old, or the next collection searches them all
            gc.freeze()
            gc.unfreeze()
        if enabled:
            gc.enable()


def damage(path: str, error: Exception) -> str:
    if isinstance(error, OSError):
        return f"{path} cannot be read ({error.strerror})"
    if isinstance(error, MemoryError):
        return f"{path} does not fit in memory"
    if isinstance(error, Refused):
        return f"{path} {error}"
    return f"{path} is cut off or damaged"


class DumpTrace(Trace):
    """A trace whose values stay in the dump's files until they are asked for."""

    def __init__(self, sites: Sequence[Site], rows: Sequence[Row], warnings: list[str]) -> None:
        self.rows = rows
        forms: dict[tuple[Any, ...], int] = {}
        self._forms = [
            forms.setdefault(
                ((r := row.reading).dtype, r.shape, row.device, row.debug_op, r.elements),
                len(forms),
            )
            for row in rows
        ]
        self._measured: dict[int, Stats] = {}
        columns = Columns(len(rows), self._column)
        super().__init__(sites, [Form(*f) for f in forms], columns, self._read, warnings=warnings)

    def why_no_value(self, row: int) -> str:
        return f"{self.names.full_name(row)} has no value: {self.rows[row].reading.absent}"

    def measure(self, row: int) -> Stats:
        if row not in self._measured:
            self._measured[row] = super().measure(row)
        return self._measured[row]

    def _kinds(self, row: Row) -> int:
        try:
            return scanned_kinds(row)
        except NotRecordedError as error:
            self.warnings.append(str(error))
            return UNCHECKED

    def _read(self, number: int, index: Any) -> Array:
        row = self.rows[number]
        assert row.stored
        with reading_file(row.stored.path):
            whole = elements(_checked(row.stored, row.reading), row.stored.path, mapped=True)
        whole.flags.writeable = False
        keys = index if isinstance(index, tuple) else (index,)
        return whole[keys if any(key is ... for key in keys) else (*keys, ...)]

    def _column(self, name: str) -> Any:
        rows = self.rows
        match name:
            case "site" | "slot" | "step" | "listed":
                return [getattr(row, name) for row in rows]
            case "form":
                return self._forms
            case "time":
                times = np.array([row.time for row in rows])
                return times - times.min(initial=np.inf)
            case "execution":
                return self._executions()
            case "kinds":
                return [self._kinds(row) if row.stored else row.reading.kinds for row in rows]
            case "value":
                return [-1 if row.reading.absent else 0 for row in rows]
            case "dump_size":
                return [row.stored.size if row.stored else -1 for row in rows]
            case "negative":
                return [row.reading.negative for row in rows]
            case "input_count":
                return [len(row.inputs) for row in rows]
            case "inputs":
                return [source.position for row in rows for source in row.inputs]
        if name in Stats._fields and any(row.reading.stats for row in rows):
            return self._statistics()[name]
        return None

    def _executions(self) -> list[int]:
        names = [(site.name, site.device) for site in self.sites]
        counts: dict[tuple[Any, ...], int] = {}
        executions = []
        for row in self.rows:
            key = (names[row.site], row.slot, row.debug_op.replace("DebugIdentity", ""))
            executions.append(count := counts.get(key, 0))
            counts[key] = count + 1
        return executions

    def _statistics(self) -> dict[str, Array]:
        numbers: dict[Stats | None, int] = {}
        chosen = np.array([numbers.setdefault(r.reading.stats, len(numbers)) for r in self.rows])
        for name, column in stats_columns([stats or Stats() for stats in numbers]).items():
            self.columns[name] = column[chosen].astype(int if name in Stats._fields[:4] else float)
        return self.columns


def scanned_kinds(row: Row) -> int:
    """The row's kinds. Its value is read for them at most once."""
    if row.reading.kinds == UNCHECKED and row.stored and not row.reading.absent:
        with reading_file(row.stored.path):
            kinds = scan_kinds(_checked(row.stored, row.reading), row.stored.path)
        row.reading = row.reading._replace(kinds=kinds)
    return row.reading.kinds


def _checked(stored: Stored, reading: Reading) -> TensorProto:
    """The tensor, unless its file has changed since the dump was opened."""
    tensor = stored.load()
    now = describe_tensor(tensor)
    if now.absent or (now.dtype, now.shape) != (reading.dtype, reading.shape):
        raise DecodeError("the file has changed")
    return tensor
