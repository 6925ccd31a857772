"""Appends to a .tstep file."""

from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from tensorstep.core.errors import TensorstepError
from tensorstep.core.model import Array, Frame, Site
from tensorstep.core.rank import Rank
from tensorstep.core.source import Sources
from tensorstep.core.trace import trace_pb2
from tensorstep.core.trace.columns import COLUMNS, Columns, Form
from tensorstep.core.trace.framing import (
    BLOCK,
    ENTRY_HEAD,
    MAGIC,
    PREAMBLE,
    VERSION,
    aligned,
    to_fields,
)
from tensorstep.core.verdict import Outcome


class TraceWriter:
    """Sites and forms are numbered as they are first seen, and written with the next chunk."""

    def __init__(
        self,
        path: Path,
        sources: Sources,
        *,
        program: str = "",
        rank: Rank | None = None,
        began: float = 0,
        force: bool = False,
    ) -> None:
        try:
            if force and path.is_file() and not path.is_symlink():
                path.unlink()  # whoever has the old file mapped keeps it whole
            # Unbuffered: what was written survives kill -9, and a forked child repeats nothing.
            self._file = path.open("wb" if force else "xb", buffering=0)
        except FileExistsError:
            raise TensorstepError(f"{path} exists; use --force to overwrite it") from None
        except OSError as error:
            raise TensorstepError(f"cannot write {path}: {error.strerror}") from error
        self.size = 0
        self._whole = 0  # the size at which the last step or outcome was complete
        self._sources = sources
        self._frames: dict[Frame, int] = {}
        self._sites: dict[Site, int] = {}
        self._form_count = 0
        self._forms: dict[Form, int] = {}
        self._lines: set[tuple[str, int]] = set()
        self._entry = trace_pb2.Entry()
        producer = f"tensorstep {version('tensorstep')}"
        self.header = header = trace_pb2.Header(producer=producer, program=to_fields(program))
        if rank:
            header.rank, header.ranks, header.job = rank.number, rank.size, rank.job
            header.began = began

    def begin(self) -> None:
        self._write(PREAMBLE.pack(MAGIC, VERSION))
        self._entry.header.CopyFrom(self.header)
        self._write_pending()

    def site_numbers(self, sites: Iterable[Site]) -> list[int]:
        known = self._sites
        return [known[site] if site in known else self._add_site(site) for site in sites]

    def form_numbers(self, forms: Iterable[Form]) -> list[int]:
        if len(self._forms) > 1 << 16:  # shapes may differ at every step
            self._forms.clear()
        known = self._forms
        return [known[form] if form in known else self._add_form(form) for form in forms]

    def write_chunk(self, columns: Columns, first_step_row: int = 0) -> None:
        packed: dict[str, Any] = {name: columns[name].tobytes() for name in COLUMNS}
        chunk = trace_pb2.Chunk(count=columns.count, first_step_row=first_step_row, **packed)
        self._entry.chunk.CopyFrom(chunk)
        self._write_pending()

    def write_values(self, data: Array) -> None:
        """Append bytes to the stream of values."""
        sums = [xxh3_64_intdigest(data[at : at + BLOCK].data) for at in range(0, len(data), BLOCK)]
        self._write_entry(trace_pb2.Entry(blob=trace_pb2.Blob(size=len(data), checksums=sums)))
        self._write(bytes(aligned(self.size) - self.size))
        self._write(data)

    def write_outcome(self, outcome: Outcome, *, finished: bool) -> None:
        if verdict := outcome.verdict:
            library = verdict.culprit.library if verdict.culprit else None
            for frame in filter(None, (verdict.frame, library)):
                self._add_statement(frame)
        self._entry.outcome.CopyFrom(trace_pb2.Outcome(**to_fields(outcome)))
        self._entry.finished = finished
        self._write_pending()

    def salvage(self, outcome: Outcome) -> None:
        """After a write has failed. On a full disk, its remains are the only room there is."""
        if self._whole:
            self.size = self._file.seek(self._whole)
            self._entry.Clear()
            self.write_outcome(outcome, finished=False)
            self._file.truncate()

    def close(self) -> None:
        self._file.close()

    def _add_site(self, site: Site) -> int:
        for frame in site.stack:
            if frame not in self._frames:
                self._frames[frame] = len(self._frames)
                self._entry.frames.add(**to_fields(frame))
                self._add_statement(frame)
        fields = {name: to_fields(getattr(site, name)) for name in _SITE_FIELDS}
        if attributes := site.attributes:  # a constant's `value` is left to --record
            pairs = (pair for pair in attributes.items() if not pair[0].startswith("value"))
            fields["attributes"] = to_fields([text for pair in pairs for text in pair])
        self._entry.sites.add(stack=[self._frames[frame] for frame in site.stack], **fields)
        return self._sites.setdefault(site, len(self._sites))

    def _add_form(self, form: Form) -> int:
        self._entry.forms.add(dtype=form[0], shape=form[1], device=form[2])
        self._forms[form] = self._form_count
        self._form_count += 1
        return self._forms[form]

    def _add_statement(self, frame: Frame) -> None:
        first, text = self._sources.to_store(frame)
        if text and (frame.file, first) not in self._lines:
            self._lines.add((frame.file, first))
            self._entry.statements.add(file=to_fields(frame.file), line=first, text=to_fields(text))

    def _write_pending(self) -> None:
        entry, self._entry = self._entry, trace_pb2.Entry()
        self._write_entry(entry)
        self._whole = self.size

    def _write_entry(self, entry: trace_pb2.Entry) -> None:
        payload = entry.SerializeToString()
        self._write(ENTRY_HEAD.pack(len(payload), xxh3_64_intdigest(payload)) + payload)

    def _write(self, data: bytes | Array) -> None:
        rest = np.frombuffer(data, np.uint8)
        while len(rest):  # an unbuffered write may take only a part
            written = self._file.write(rest.data)
            self.size += written
            rest = rest[written:]


_SITE_FIELDS = ("name", "op", "scope", "phase", "role", "aliases")
