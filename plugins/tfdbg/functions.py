"""The graphs of a Debugger V2 dump, joined where one calls another."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tensorstep.core.model import Frame
from tensorstep.plugins.tfdbg.edges import Key
from tensorstep.plugins.tfdbg.graph import split_slot
from tensorstep.plugins.tfdbg.records import read_events
from tensorstep.plugins.tfdbg.stacks import Stacks
from tensorstep.plugins.tfdbg.tensors import UNKNOWN

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_LOOPS = ("While", "StatelessWhile")
_BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")
_RESULT = re.compile(r"Identity(_\d+)?")


class GraphOp(NamedTuple):
    op: str
    inputs: Sequence[Key] = ()
    output_count: int = 0
    stack: tuple[Frame, ...] = ()


@dataclass(eq=False)
class Graph:
    id: str
    name: str = ""
    ops: dict[str, GraphOp] = field(default_factory=dict)  # in the order of their creation

    @cached_property
    def arguments(self) -> list[Key]:
        return [(self.id, name, 0) for name, op in self.ops.items() if op.op == "Placeholder"]

    @cached_property
    def results(self) -> list[Key]:
        """A function ends with an Identity for each result, which nothing in it reads."""
        read = {key[1] for op in self.ops.values() for key in op.inputs}
        return [
            (self.id, name, 0)
            for name, op in self.ops.items()
            if op.op == "Identity" and name not in read and _RESULT.fullmatch(name)
        ]


class Functions:
    """A dump does not say which graph an op calls. A callee is traced just before its caller."""

    def __init__(self) -> None:
        self.graphs: dict[str, Graph] = {}
        self.devices: dict[int, str] = {}
        self._uncalled: dict[str, list[Graph]] = defaultdict(list)  # by the id of the outer graph
        self._links: dict[Key, list[Key]] = defaultdict(list)  # alternatives, across graphs
        self._mixed: dict[Key, Sequence[Key]] = {}  # arguments that may be any input of the call

    def graph(self, id: str) -> Graph:
        if id not in self.graphs:
            self.graphs[id] = Graph(id)
        return self.graphs[id]

    def read(self, stem: str, stacks: Stacks, warnings: list[str]) -> None:
        for event, _, _ in read_events(f"{stem}.graphs", warnings):
            if event is None:
                continue
            if event.HasField("op_creation"):
                made, graph = event.op_creation, self.graph(event.op_creation.graph_id)
                inputs = [(graph.id, *split_slot(name)) for name in made.input_names[:]]
                op = GraphOp(made.op_type, inputs, made.output_count, stacks.at(made.location))
                graph.ops[made.op_name] = op
                if op.op in _CALLS + _LOOPS + _BRANCHES:
                    self._link(graph, made.op_name, op)
            elif event.HasField("graph"):
                graph = self.graph(event.graph.id)
                graph.name = event.graph.name
                self._uncalled[event.graph.outer_id].append(graph)
            elif event.HasField("device"):
                self.devices[event.device.id] = event.device.name

    def producer(self, key: Key) -> tuple[str, Sequence[Key]]:
        if key in self._links:
            return "Merge" if self._links[key][1:] else "Identity", self._links[key]
        if key in self._mixed:
            return UNKNOWN, self._mixed[key]
        return self.graph(key[0]).ops.get(key[1], GraphOp(UNKNOWN))[:2]

    def _link(self, caller: Graph, name: str, op: GraphOp) -> None:
        callees = self._uncalled.pop(caller.id, [])
        if op.op in _CALLS:
            callees = [g for g in callees[-1:] if len(g.arguments) == len(op.inputs)]
        elif op.op in _LOOPS:
            callees = callees[-2:]  # the condition and the body
        for callee in callees:
            if op.op in _BRANCHES:
                self._mixed.update(dict.fromkeys(callee.arguments, op.inputs[1:]))
            else:
                for argument, given in zip(callee.arguments, op.inputs, strict=False):
                    self._links[argument].append(given)
        for callee in callees[-1:] if op.op in _LOOPS else callees:
            for slot, result in enumerate(callee.results[: op.output_count]):
                self._links[caller.id, name, slot].append(result)
                if op.op in _LOOPS:  # it is the next iteration's argument, in both graphs
                    self._links[caller.id, name, slot] += op.inputs[slot : slot + 1]
                    for argument in (key for g in callees for key in g.arguments[slot : slot + 1]):
                        self._links[argument].append(result)
