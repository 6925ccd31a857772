"""The Trace that the rows of a dump make."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from tensorstep.core.errors import NotRecordedError
from tensorstep.core.model import UNCHECKED, Array, Site, Stats
from tensorstep.core.trace.columns import Columns, Form, stats_columns
from tensorstep.core.trace.trace import Trace
from tensorstep.plugins.tfdbg.damage import reading_file
from tensorstep.plugins.tfdbg.rows import Row, Stored
from tensorstep.plugins.tfdbg.tensors import Reading, describe_tensor, elements, scan_kinds
from tensorstep.plugins.tfdbg.tfdbg_pb2 import TensorProto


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
