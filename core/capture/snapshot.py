"""A live run as a Trace."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from tensorstep.core.capture.record import Record
from tensorstep.core.capture.recorder import record_columns
from tensorstep.core.capture.run import Run
from tensorstep.core.model import Array, Stats
from tensorstep.core.trace.columns import Columns, Form, stats_columns
from tensorstep.core.trace.reader import read_tstep
from tensorstep.core.trace.trace import Trace
from tensorstep.core.wording import format_size


def snapshot(run: Run) -> Trace:
    """The trace file if there is one, or else the window; with the values that are in memory."""
    variables = [value for tracer in run.tracers.values() for value in tracer.variables()]
    records = [*run.window, *(value.record for value in variables)]
    records += [record for w in run.watches if w.listener for record in w.listener.kept()]
    arrays = {value.record.id: value.whole() for value in variables}
    arrays |= {record.id: record.array for record in records if record.array is not None}
    rows: Any
    if run.recorder and (trace := read_tstep(run.recorder.path)):
        trace.warnings.clear()  # it is unfinished because the run is
        rows = range(trace.columns.count)
    else:
        trace, rows = _trace_of(records)
        trace.info["program"] = run.settings.program
        if run.window.dropped:
            first = next(iter(run.window)).step
            trace.warnings.append(
                f"only the ops from step {first} on are in memory; `-o FILE` records them all"
            )
    if run.window.values.overflowed:
        budget = format_size(run.settings.memory_budget)
        trace.warnings.append(f"the oldest values made room within the memory budget of {budget}")
    trace.outcome, trace.source, trace.registry = run.outcome, run.sources.whole(), run.registry
    trace.stopped = True
    held = {rows[id]: array for id, array in arrays.items() if array is not None and id in rows}
    return _with_values(trace, held)


def _trace_of(records: Iterable[Record]) -> tuple[Trace, dict[int, int]]:
    """A trace of these records and their direct inputs, and the row of each record's id."""
    by_id: dict[int, Record] = {}
    for record in records:
        if record.id not in by_id or (record.inputs and not by_id[record.id].inputs):
            by_id[record.id] = record
    for record in list(by_id.values()):
        for source in record.inputs:
            if source.id not in by_id:
                by_id[source.id] = source.detached(None)
    ordered = [by_id[number] for number in sorted(by_id)]
    rows = {record.id: row for row, record in enumerate(ordered)}
    columns = record_columns(ordered) | stats_columns([r.stats or Stats() for r in ordered])
    columns["inputs"] = [rows[source.id] for record in ordered for source in record.inputs]
    sites: dict[Any, int] = {}
    forms: dict[Any, int] = {}
    columns["site"] = [sites.setdefault(record.site, len(sites)) for record in ordered]
    columns["form"] = [forms.setdefault(record.form, len(forms)) for record in ordered]
    table = [Form(dtype, tuple(shape), device) for dtype, shape, device in forms]
    return Trace(list(sites), table, Columns.of(len(ordered), columns), _no_value), rows


def _with_values(trace: Trace, arrays: dict[int, Array]) -> Trace:
    """The trace, with these values by row in front of those that it has."""
    positions = trace.columns["value"].copy()
    positions[list(arrays)] = np.maximum(positions[list(arrays)], 0)

    def column(name: str) -> Array:
        return positions if name == "value" else trace.columns[name]

    def read(row: int, index: Any) -> Array:
        if row not in arrays:
            return trace.read(row, index)
        part = np.asarray(arrays[row][index]).view()
        part.flags.writeable = False
        return part

    return replace(trace, columns=Columns(trace.columns.count, column), read=read)


def _no_value(row: int, index: Any) -> Array:
    raise AssertionError("no row of this trace has a value")
