"""A run's tensors and edges, whatever they were read from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, overload

import numpy as np

from tensorstep.core.errors import NotRecordedError, UnknownTensorError, unknown
from tensorstep.core.filter import Filter, filter_named
from tensorstep.core.model import UNCHECKED, Array, Role, Site, Stats, Tensor
from tensorstep.core.registry import Registry
from tensorstep.core.statistics import kinds_in, statistics
from tensorstep.core.trace.columns import Columns, Form
from tensorstep.core.verdict import Outcome, Place


@dataclass(eq=False, repr=False)
class Trace:
    """One row per tensor, in time order.

    `read(row, index)` gives the elements of a row whose `value` column is not negative, indexed
    as NumPy would, and reads no more than it must. `outcome` is None where the format has none.
    `stopped` is set where the trace ends at a pause or a finding: a recurring name then means
    its latest execution. `source` holds lines by file and number.
    """

    sites: Sequence[Site]
    forms: Sequence[Form]
    columns: Columns
    read: Callable[[int, Any], Array]
    outcome: Outcome | None = None
    stopped: bool = False
    source: dict[str, dict[int, str]] = field(default_factory=dict)
    info: dict[str, str] = field(default_factory=dict)  # facts about the run, to show as they are
    warnings: list[str] = field(default_factory=list)  # what was lost or left out
    registry: Registry | None = None  # where filters are looked up

    @cached_property
    def tensors(self) -> Tensors:
        """The recorded tensors in time order, lazily."""
        return Tensors(self, np.flatnonzero(self.columns["listed"]))

    def __getitem__(self, name: str) -> TraceTensor:
        executions = self.executions(name)
        if len(executions) > 1 and not self.stopped:
            raise UnknownTensorError(
                f"{name} was produced {len(executions)} times; choose one of "
                f"trace.executions({name!r})"
            )
        return executions[-1]

    def __contains__(self, name: str) -> bool:
        return len(self._rows_named(name)) > 0

    def __repr__(self) -> str:
        return f"<Trace of {len(self.tensors)} tensors>"

    def executions(self, name: str) -> Tensors:
        """Every tensor of this name. A node with one output may go without its slot."""
        rows = self._rows_named(name)
        if not len(rows):
            raise UnknownTensorError(unknown("tensor", name, self.tensors.names()))
        slots = np.unique(self.columns["slot"][rows]).tolist()
        if len(slots) > 1:
            choices = ", ".join(f"{name}:{slot}" for slot in slots)
            raise UnknownTensorError(f"{name} has several outputs; choose one of {choices}")
        return Tensors(self, rows)

    def at(self, place: Place) -> TraceTensor | None:
        """The tensor that a verdict speaks of, if the trace holds it."""
        rows = self._rows_named(place.tensor)
        rows = rows[self.columns["execution"][rows] == place.execution]
        return TraceTensor(self, int(rows[-1])) if len(rows) else None

    def find(self, filter: str | Filter) -> Tensors:
        """The tensors that pass a filter, in time order. Raises if some cannot tell."""
        if isinstance(filter, str):
            self.registry = self.registry or Registry()
            filter = filter_named(self.registry, filter)
        passed, undecided = self.tensors.split(filter)
        if len(undecided) and not len(passed):
            raise NotRecordedError(
                f"{filter.name} cannot be answered for {len(undecided)} of {len(self.tensors)} "
                f"tensors, such as {undecided[0].name}: record with --record values"
            )
        return passed

    def inputs_of(self, row: int) -> Array:
        """The rows that this row's op read."""
        return self.columns["inputs"][self._input_starts[row] : self._input_starts[row + 1]]

    def rows_where(self, wanted: Callable[[Site], object]) -> Array:
        """True for each row whose site is wanted."""
        chosen = np.fromiter((bool(wanted(site)) for site in self.sites), bool, len(self.sites))
        return chosen[self.columns["site"]]

    @cached_property
    def sites_by_name(self) -> dict[str, list[int]]:
        named = defaultdict(list)
        for index, site in enumerate(self.sites):
            named[site.name].append(index)
        return dict(named)

    @cached_property
    def _input_starts(self) -> Array:
        return np.concatenate([[0], np.cumsum(self.columns["input_count"], dtype=np.int64)])

    def _rows_named(self, name: str) -> Array:
        node, colon, slot = name.rpartition(":")
        if not (colon and slot.isdecimal() and node in self.sites_by_name):
            node, slot = name, ""
        sites = self.sites_by_name.get(node, [])
        rows = np.flatnonzero(np.isin(self.columns["site"], sites))
        if slot and self.sites[sites[0]].role is not Role.VARIABLE:
            return rows[self.columns["slot"][rows] == int(slot)]  # type: ignore[no-any-return]
        return rows


class Tensors(Sequence["TraceTensor"]):
    """Some rows of a trace."""

    def __init__(self, trace: Trace, rows: Array) -> None:
        self.trace = trace
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> TraceTensor: ...
    @overload
    def __getitem__(self, index: slice) -> Tensors: ...
    def __getitem__(self, index: int | slice) -> TraceTensor | Tensors:
        if isinstance(index, slice):
            return Tensors(self.trace, self.rows[index])
        return TraceTensor(self.trace, int(self.rows[index]))

    def __iter__(self) -> Iterator[TraceTensor]:
        return (TraceTensor(self.trace, int(row)) for row in self.rows)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and list(self) == list(other)

    def __repr__(self) -> str:
        shown = [tensor.name for tensor in self[:5]] + ["..."] * (len(self) > 5)
        return f"<{len(self)} tensors: {', '.join(shown)}>"

    def names(self) -> list[str]:
        """The distinct names."""
        columns, sites = self.trace.columns, self.trace.sites
        keys = columns["site"][self.rows].astype(np.int64) << 32 | columns["slot"][self.rows]
        names = (sites[key >> 32].tensor_name(key & 0xFFFFFFFF) for key in np.unique(keys).tolist())
        return list(dict.fromkeys(names))

    def split(self, filter: Filter) -> tuple[Tensors, Tensors]:
        """Those that pass a filter, and those of which too little was recorded to tell."""
        passed = np.zeros(len(self), bool)
        undecided = ~passed
        if filter.screen:
            passed, undecided = (answer[self.rows] for answer in filter.screen(self.trace))
        for index in np.flatnonzero(undecided).tolist():
            try:
                passed[index] = filter.passes(self[index])
                undecided[index] = False
            except NotRecordedError:
                pass
        return Tensors(self.trace, self.rows[passed]), Tensors(self.trace, self.rows[undecided])


@dataclass(frozen=True, slots=True, repr=False)
class TraceTensor(Tensor):
    trace: Trace
    row: int

    @property
    def site(self) -> Site:
        return self.trace.sites[self._column("site")]

    @property
    def form(self) -> Form:
        return self.trace.forms[self._column("form")]

    @property
    def slot(self) -> int:
        return self._column("slot")

    @property
    def step(self) -> int:
        return self._column("step")

    @property
    def execution(self) -> int:
        return self._column("execution")

    @property
    def time(self) -> float:
        """Seconds since the run began."""
        return float(self.trace.columns["time"][self.row])

    @property
    def dtype(self) -> str:
        return self.form.dtype

    @property
    def shape(self) -> tuple[int, ...] | None:
        return self.form.shape

    @property
    def device(self) -> str:
        return self.form.device

    @property
    def inputs(self) -> Tensors:
        return Tensors(self.trace, self.trace.inputs_of(self.row))

    @property
    def has_value(self) -> bool:
        return self._column("value") >= 0

    @property
    def kinds(self) -> int:
        kinds = self._column("kinds")
        return kinds_in(self.value()) if kinds & UNCHECKED and self.has_value else kinds

    @property
    def stats(self) -> Stats:
        stats = self.trace.columns.stats_at(self.row)
        return statistics(self.value()) if stats.zero is None and self.has_value else stats

    def value(self, index: Any = ...) -> Array:
        """The elements, read-only. With an index, only that part is read."""
        if not self.has_value:
            raise NotRecordedError(
                f"the value of {self.name} was not kept; record with `-o FILE --record values`"
            )
        return self.trace.read(self.row, index)

    def _column(self, name: str) -> int:
        return int(self.trace.columns[name][self.row])
