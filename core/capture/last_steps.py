"""`--keep-last`: holds the latest steps in memory, and writes the trace file when it matters."""

import math
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensorstep.core.capture.record import Record
from tensorstep.core.errors import TensorstepError
from tensorstep.core.model import UNCHECKED, Array, Site
from tensorstep.core.trace.columns import COLUMNS, Columns
from tensorstep.core.trace.writer import TraceWriter
from tensorstep.core.verdict import Outcome
from tensorstep.core.wording import format_size

_ROW = 300  # bytes of memory, roughly


@dataclass
class _Piece:
    """Consecutive records of one step. Edges are ids, and `sources` has those of other pieces."""

    first: int
    step: int
    sites: list[Site]
    forms: list[Any]
    columns: dict[str, Array]
    sources: dict[int, Record]

    @property
    def end(self) -> int:
        return self.first + len(self.sites)


class LastSteps:
    """Takes a TraceWriter's place. Each outcome writes the file anew, and all at once.

    The steps that led to a finding are never given up for later ones.
    """

    def __init__(
        self,
        path: Path,
        placeholder: TraceWriter,
        open_file: Callable[[Path], TraceWriter],
        count: int,
        budget: int,
        gap: Callable[[str], None],
    ) -> None:
        if not path.is_file():
            placeholder.close()
            raise TensorstepError(f"--keep-last writes to a regular file, and {path} is none")
        self._path = path.resolve()
        self._placeholder = placeholder
        self._open_file = open_file
        self._count = count
        self._budget = self._room = budget
        self._gap = gap
        self._pieces: deque[_Piece] = deque()
        self._blobs: deque[Array] = deque()
        self._position = 0  # of the first blob in the stream of values
        self._first_step_row = 0
        self._outcome = Outcome()
        self._final_step: int | None = None  # that of the finding
        self._frozen = False  # a later step has begun
        self._saved: Array | None = None  # the id of each row of the file, if that is up to date
        self._lock = threading.RLock()  # values, and a signal, arrive on other threads

    def begin(self) -> None:
        self._placeholder.begin()
        self.close()

    def close(self) -> None:
        self._placeholder.close()

    def write_values(self, data: Array) -> None:
        with self._lock:
            if not self._frozen:
                self._blobs.append(data.copy())
                self._room -= len(data)
                self._make_room()

    def hold(self, records: Sequence[Record], columns: dict[str, Any], first_step_row: int) -> None:
        first, step = records[0].id, records[-1].step
        with self._lock:
            self._frozen |= self._final_step is not None and step > self._final_step
            if self._frozen:
                return
            if first_step_row != self._first_step_row:
                self._first_step_row = first_step_row
                for piece in self._pieces:
                    piece.step = 0
            packed = {name: np.array(column, COLUMNS[name][0]) for name, column in columns.items()}
            sources = {s.id: s for record in records for s in record.inputs if s.id < first}
            sites, forms = [r.site for r in records], [r.form for r in records]
            self._pieces.append(_Piece(first, step, sites, forms, packed, sources))
            self._room, self._saved = self._room - _ROW * len(records), None
            # What follows the last update may turn out to be no step, so one more is held.
            oldest = self._oldest_of(self._count + 1, step)
            while self._pieces[0].step < oldest:
                self._drop_piece()
            self._make_room()
            if self._final_step is not None:
                self._save(finished=False)

    def write_outcome(self, outcome: Outcome, *, finished: bool) -> None:
        with self._lock:
            self._outcome = outcome
            if self._final_step is None and (finding := outcome.verdict or outcome.match):
                self._final_step = finding.step
            self._save(finished=finished)

    def rows(self, count: int) -> dict[int, int] | None:
        with self._lock:
            if self._pieces and self._pieces[-1].end < count:
                return None
            ids = self._save(finished=False) if self._saved is None else self._saved
            return {number: row for row, number in enumerate(ids.tolist())}

    def _oldest_of(self, count: int, last: float) -> int:
        """Of so many steps up to the last. Those that were not traced do not count."""
        steps = sorted({piece.step for piece in self._pieces if piece.step <= last})
        return min(steps[-count:], default=0)

    def _drop_piece(self) -> None:
        self._room += _ROW * len(self._pieces.popleft().sites)
        positions = self._pieces[0].columns.get("value", np.empty(0))
        needed = positions[positions >= 0].min() if (positions >= 0).any() else 0
        while self._blobs and self._position + len(self._blobs[0]) <= needed:
            self._drop_blob()

    def _drop_blob(self) -> None:
        size = len(self._blobs.popleft())
        self._position, self._room = self._position + size, self._room + size

    def _make_room(self) -> None:
        """Values go first, the oldest first."""
        while self._room < 0 and (self._blobs or len(self._pieces) > 1):
            what = "values" if self._blobs else "tensors"
            self._gap(
                f"the last steps do not fit into {format_size(self._budget)}, so their oldest "
                f"{what} are left out (see --memory-budget and --disk-budget)"
            )
            self._drop_blob() if self._blobs else self._drop_piece()

    def _save(self, *, finished: bool) -> Array:
        oldest = self._oldest_of(self._count, self._outcome.steps - 1 if finished else math.inf)
        pieces = [piece for piece in self._pieces if piece.step >= oldest]
        draft = self._path.with_name(f".{self._path.name}.part")
        writer = self._open_file(draft)
        try:
            self._saved = self._write(writer, pieces)
            writer.write_outcome(self._outcome, finished=finished)
            draft.replace(self._path)
        finally:
            writer.close()
            draft.unlink(missing_ok=True)
        return self._saved

    def _write(self, writer: TraceWriter, pieces: list[_Piece]) -> Array:
        start, end = (pieces[0].first, pieces[-1].end) if pieces else (0, 0)
        older = {id: r for piece in pieces for id, r in piece.sources.items() if id < start}
        ids = np.concatenate([np.array(sorted(older), np.int64), np.arange(start, end)])
        first_step_row = int(np.searchsorted(ids, self._first_step_row))
        writer.header.shortened, writer.header.earlier_rows = start > 0, len(older)
        writer.begin()
        for blob in self._blobs:
            writer.write_values(blob)
        for piece in [_standing_in([older[id] for id in sorted(older)]), *pieces]:
            columns: dict[str, Any] = dict(piece.columns)
            columns["site"] = writer.site_numbers(piece.sites)
            columns["form"] = writer.form_numbers(piece.forms)
            columns["inputs"] = np.searchsorted(ids, columns.get("inputs", ()))
            if "value" in columns:
                columns["value"] = np.maximum(columns["value"] - self._position, -1)
            writer.write_chunk(Columns.of(len(piece.sites), columns), first_step_row)
        return ids


def _standing_in(records: list[Record]) -> _Piece:
    """Rows that only end edges. They have none of their own, so nothing may seem born in them."""
    names = ("slot", "step", "execution", "time")
    columns = {name: np.array([getattr(record, name) for record in records]) for name in names}
    columns["kinds"] = np.array([UNCHECKED if record.kinds else 0 for record in records])
    columns["listed"] = np.zeros(len(records), bool)
    return _Piece(0, 0, [r.site for r in records], [r.form for r in records], columns, {})
