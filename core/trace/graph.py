"""What feeds an op and what it feeds.

A graph format declares edges between nodes. Other traces record them between tensors, so there
each execution of an op has its own.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tensorstep.core.errors import UnknownTensorError, unknown
from tensorstep.core.model import Array, Phase, Role, Site
from tensorstep.core.spans import kinds_text
from tensorstep.core.trace.columns import Columns
from tensorstep.core.trace.names import MOST_SCANS, on_device, starts_of
from tensorstep.core.trace.trace import Tensors, Trace

Edge = tuple[Any, str | None, bool]  # a vertex, its name if the edge tells, and whether control


class Neighbour(NamedTuple):
    """An op at the other end of an edge. `name` is the tensor's, where the edge has one."""

    name: str
    node: str
    op: str
    execution: int | None
    control: bool
    non_finite: str


class Way(NamedTuple):
    """Which edges to follow. Beyond a variable lies its whole past, so a walk ends at one."""

    outward: bool
    control: bool = False
    through_variables: bool = False


class Visit(NamedTuple):
    """A stop on a walk. Its own neighbours follow, unless they are `elsewhere` or `cut` off."""

    depth: int
    neighbour: Neighbour
    elsewhere: bool = False
    cut: bool = False


@dataclass(frozen=True)
class Node:
    """An op in its graph. `execution` is None where the edges are the same for all of them."""

    site: Site
    tensors: Tensors  # of every execution
    execution: int | None
    graph: _Graph
    vertices: Sequence[Any]

    def edges(self, way: Way) -> list[Edge]:
        found = [self.graph.edges(vertex, way) for vertex in self.vertices]
        if not way.outward:  # the outputs of an op share its inputs
            return max(found, key=len)
        return list(dict.fromkeys(chain.from_iterable(found)))

    def walk(self, way: Way, depth: int | None) -> Iterator[Visit]:
        """Depth first and lazily, without recursion. Each op's neighbours are given once."""
        graph, first = self.graph, self.edges(way)
        nearest = graph.distances(first, way, depth) if depth and depth < graph.size else None
        expanded = set(self.vertices)
        stack = [iter(first)]
        while stack:
            if (edge := next(stack[-1], None)) is None:
                stack.pop()
                continue
            vertex, level = edge[0], len(stack)
            visit = Visit(level, graph.neighbour(edge))
            if not graph.leads_on(vertex, way):
                yield visit
            elif vertex in expanded or (nearest and nearest[vertex] < level):
                yield visit._replace(elsewhere=True)
            elif level == depth:
                yield visit._replace(cut=True)
            else:
                yield visit
                expanded.add(vertex)
                stack.append(iter(graph.edges(vertex, way)))


def node_named(trace: Trace, name: str, execution: int | None, *, outward: bool = False) -> Node:
    """The op that a node's or a tensor's name stands for, by default at its latest execution."""
    if (reference := trace.names.parse(name)) is None:
        raise UnknownTensorError(unknown("node", name, list(trace.sites_by_name)))
    if trace not in _GRAPHS:
        _GRAPHS[trace] = _DeclaredGraph(trace.sites), _RecordedGraph(trace)
    declared, recorded = _GRAPHS[trace]
    every = Tensors(trace, trace.names.rows_of(reference._replace(slot=None, debug_op=None)))
    if declared.has(reference.node) or not len(every):
        site = every[0].site if len(every) else trace.sites[trace.sites_by_name[reference.node][0]]
        return Node(site, every, None, declared, [reference.node])
    named = Tensors(trace, trace.names.rows_of(reference))
    if not len(named):
        raise UnknownTensorError(f"{name} is none of the outputs: {', '.join(every.names())}")
    trace.names.require_one_device(name, named.rows)
    if execution is None:
        # The last version of a parameter feeds nothing yet; the one before it does.
        used = named.rows[recorded.has_readers(named.rows)] if outward else named.rows
        chosen = Tensors(trace, used if len(used) else named.rows).latest()
    else:
        chosen = named.execution(execution)
    rows = named.rows[trace.columns["execution"][named.rows] == chosen.execution]
    return Node(chosen.site, every, chosen.execution, recorded, rows.tolist())


class _Graph(ABC):
    size: int  # at least the number of vertices

    @abstractmethod
    def edges(self, vertex: Any, way: Way) -> list[Edge]: ...

    @abstractmethod
    def neighbour(self, edge: Edge) -> Neighbour: ...

    def leads_on(self, vertex: Any, way: Way) -> bool:
        return bool(self.edges(vertex, way))

    def distances(self, first: list[Edge], way: Way, most: int) -> dict[Any, int]:
        """An op is unfolded where it is nearest, or the depth limit would hide what is in reach."""
        nearest = {edge[0]: 1 for edge in first}
        queue = list(nearest)
        for vertex in queue:
            if (distance := nearest[vertex]) == most:
                break
            for other, _, _ in self.edges(vertex, way) if self.leads_on(vertex, way) else ():
                if other not in nearest:
                    nearest[other] = distance + 1
                    queue.append(other)
        return nearest


class _DeclaredGraph(_Graph):
    """Its vertices are the names of nodes."""

    def __init__(self, sites: Sequence[Site]) -> None:
        self._ops = {site.name: site.op for site in sites}
        self._inputs: dict[str, list[Edge]] = {}
        self._outputs: dict[str, dict[Edge, None]] = defaultdict(dict)
        for site in sites:
            if site.inputs or site.control_inputs:
                edges: list[Edge] = [(self._node_of(name), name, False) for name in site.inputs]
                edges += [(name, name, True) for name in site.control_inputs]
                known = self._inputs.setdefault(site.name, [])
                known += [edge for edge in edges if edge not in known]
                for source, _, is_control in edges:
                    self._outputs[source][site.name, site.name, is_control] = None
        self.size = len(self._ops) + len(self._outputs)

    def has(self, node: str) -> bool:
        return node in self._inputs or node in self._outputs

    def edges(self, vertex: str, way: Way) -> list[Edge]:
        edges = (self._outputs if way.outward else self._inputs).get(vertex, ())
        return [edge for edge in edges if way.control or not edge[2]]

    def neighbour(self, edge: Edge) -> Neighbour:
        node, name, control = edge
        return Neighbour(name or node, node, self._ops.get(node, ""), None, control, "")

    def _node_of(self, tensor: str) -> str:
        node, _, slot = tensor.rpartition(":")
        return node if slot.isdecimal() and tensor not in self._ops else tensor


class _RecordedGraph(_Graph):
    """Its vertices are rows."""

    def __init__(self, trace: Trace) -> None:
        self._sites, self._columns = trace.sites, trace.columns
        self._named_by_device = trace.named_by_device
        self._scans = 0
        self.size = trace.columns.count

    def edges(self, vertex: int, way: Way) -> list[Edge]:
        rows = self._adjacent(vertex, way)
        return [(row, None, False) for row in (dict.fromkeys(rows) if way.outward else rows)]

    def leads_on(self, vertex: int, way: Way) -> bool:
        is_open = way.through_variables or not self._is_variable[vertex]
        return is_open and len(self._adjacent(vertex, way)) > 0

    def _adjacent(self, vertex: int, way: Way) -> Sequence[int]:
        if way.outward and self._scans < MOST_SCANS:
            self._scans += 1
            places = np.flatnonzero(self._columns["inputs"] == vertex)
            return (np.searchsorted(self._operands[0], places, "right") - 1).data
        starts, ends = self._readers if way.outward else self._operands
        return ends[starts[vertex] : starts[vertex + 1]]

    def neighbour(self, edge: Edge) -> Neighbour:
        site, slot, execution, kinds = (
            int(self._columns[name][edge[0]]) for name in ("site", "slot", "execution", "kinds")
        )
        found = self._sites[site]
        node = on_device(found.name, found, self._named_by_device)
        name = on_device(found.tensor_name(slot), found, self._named_by_device)
        return Neighbour(name, node, found.op, execution, False, kinds_text(kinds))

    def has_readers(self, rows: Array) -> Array:
        is_read = np.zeros(self.size, bool)
        is_read[self._columns["inputs"]] = True
        return is_read[rows]

    @cached_property
    def _is_variable(self) -> memoryview:
        """A gradient is named as a variable is, but belongs to its own step."""
        kept = [s.role is Role.VARIABLE and s.phase is not Phase.BACKWARD for s in self._sites]
        return np.array(kept, bool)[self._columns["site"]].data

    @cached_property
    def _operands(self) -> tuple[memoryview, memoryview]:
        return operands_in(self._columns)

    @cached_property
    def _readers(self) -> tuple[memoryview, memoryview]:
        read = self._columns["inputs"]
        readers = np.repeat(np.arange(self.size), self._columns["input_count"])
        counts = np.bincount(read, minlength=self.size)
        return _adjacency(counts, readers[np.argsort(read, kind="stable")])


def operands_in(columns: Columns) -> tuple[memoryview, memoryview]:
    """`starts` and `inputs`, such that a row read `inputs[starts[row] : starts[row + 1]]`."""
    return _adjacency(columns["input_count"], columns["inputs"])


def _adjacency(counts: Array, ends: Array) -> tuple[memoryview, memoryview]:
    """As memoryviews, whose items cost a fraction of an array's."""
    return starts_of(counts).data, np.require(ends, np.int64, ["A", "C"]).data


_GRAPHS: WeakKeyDictionary[Trace, tuple[_DeclaredGraph, _RecordedGraph]] = WeakKeyDictionary()
