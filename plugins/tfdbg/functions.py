"""The graphs of a Debugger V2 dump, joined where one calls another."""

import re
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from tensorstep.core.graph_ops import BRANCH_OPS, LOOP_OPS
from tensorstep.core.model import Frame
from tensorstep.plugins.tfdbg.edges import Key
from tensorstep.plugins.tfdbg.graph import split_slot
from tensorstep.plugins.tfdbg.records import read_events
from tensorstep.plugins.tfdbg.stacks import Stacks
from tensorstep.plugins.tfdbg.tensors import UNKNOWN

_BRANCH = re.compile(r"_(true|false|branch\d+)_\d+")
_CALL = re.compile(r"(.*PartitionedCall)(?:_(\d{1,9}))?")


class GraphOp(NamedTuple):
    op: str
    inputs: Sequence[Key] = ()
    stack: tuple[Frame, ...] = ()


@dataclass(eq=False)
class Graph:
    id: str
    name: str = ""
    ops: dict[str, GraphOp] = field(default_factory=dict)  # in the order of their creation

    @cached_property
    def arguments(self) -> list[Key]:
        return [(self.id, name, 0) for name, op in self.ops.items() if op.op == "Placeholder"]

    @property
    def computes(self) -> bool:
        return any(op.op not in ("Placeholder", "Identity", "NoOp") for op in self.ops.values())

    @cached_property
    def results(self) -> list[Key]:
        """A function ends with an Identity for each result, which nothing in it reads."""
        read = {key[1] for op in self.ops.values() for key in op.inputs}
        ops = [(name, op.op) for name, op in self.ops.items() if op.op != "NoOp"]
        last = takewhile(lambda item: item[1] == "Identity", reversed(ops))
        return [(self.id, name, 0) for name, _ in last if name not in read][::-1]


class Functions:
    """A dump does not say which graph an op calls. A callee is traced just before its caller."""

    def __init__(self) -> None:
        self.graphs: dict[str, Graph] = {}
        self.devices: dict[int, str] = {}
        self._uncalled: dict[str, list[Graph]] = defaultdict(list)  # by the id of the outer graph
        self._choices: list[tuple[Graph, str, list[Graph]]] = []  # each op, with its branches
        self._links: dict[Key, list[Key]] = {}  # alternatives, across graphs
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
                op = GraphOp(made.op_type, inputs, stacks.at(made.location))
                graph.ops[made.op_name] = op
                if op.op in LOOP_OPS:
                    self._link_loop(graph, made.op_name, op)
                elif op.op in BRANCH_OPS:
                    self._link_branches(graph, made.op_name, op)
            elif event.HasField("graph"):
                graph = self.graph(event.graph.id)
                graph.name = event.graph.name
                self._uncalled[event.graph.outer_id].append(graph)
            elif event.HasField("device"):
                self.devices[event.device.id] = event.device.name

    def finish(self, traced: Container[str]) -> None:
        """`traced` has the ids of the graphs that left a trace."""
        for caller, name, branches in self._choices:
            taken = [branch for branch in branches if branch.id in traced or not branch.computes]
            self._link_results(caller, name, taken or branches)
        for graph in self.graphs.values():
            self._link_calls(graph)

    def producer(self, key: Key) -> tuple[str, Sequence[Key]]:
        if key in self._links:
            return "Merge" if self._links[key][1:] else "Identity", self._links[key]
        if key in self._mixed:
            return UNKNOWN, self._mixed[key]
        return self.graph(key[0]).ops.get(key[1], GraphOp(UNKNOWN))[:2]

    def _link_loop(self, caller: Graph, name: str, op: GraphOp) -> None:
        uncalled = self._uncalled[caller.id]
        uncalled[:], callees = uncalled[:-2], uncalled[-2:]  # the condition, then the body
        results = callees[-1].results if callees else []
        for slot, given in enumerate(op.inputs):
            carried = [given, *results[slot : slot + 1]]
            self._links[caller.id, name, slot] = carried
            for callee in callees:
                self._links.update(dict.fromkeys(callee.arguments[slot : slot + 1], carried))

    def _link_branches(self, caller: Graph, name: str, op: GraphOp) -> None:
        uncalled, branches = self._uncalled[caller.id], []
        while uncalled and _BRANCH.search(uncalled[-1].name):
            branches.append(branch := uncalled.pop())
            self._mixed.update(dict.fromkeys(branch.arguments, op.inputs[1:]))
        self._choices.append((caller, name, branches))

    def _link_calls(self, caller: Graph) -> None:
        """The call of a function leaves no record. Only the ops that read its results name it."""
        read = dict.fromkeys(key[1] for op in caller.ops.values() for key in op.inputs)
        calls = [match for name in read if (match := _CALL.fullmatch(name))]
        if len({match[1] for match in calls}) == 1:
            calls.sort(key=lambda match: int(match[2] or 0))
        callees = self._uncalled[caller.id]
        for number, match in enumerate(calls):
            one_each = len(calls) == len(callees)
            self._link_results(caller, match[0], [callees[number]] if one_each else callees)

    def _link_results(self, caller: Graph, name: str, callees: Sequence[Graph]) -> None:
        for callee in callees:
            for slot, result in enumerate(callee.results):
                self._links.setdefault((caller.id, name, slot), []).append(result)
