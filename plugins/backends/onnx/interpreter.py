"""Goes through one call of a model node by node.

Nodes have no side effects, so a stretch of them is computed ahead, in one session, and then
reported in order. Where that no longer holds, the rest of the stretch is run one node at a time.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from tensorstep.core.capture.record import Op, Record
from tensorstep.core.dtypes import is_inexact
from tensorstep.core.model import NAN, NEG_INF, POS_INF, Array, Role
from tensorstep.plugins.backends.onnx import control, op_types
from tensorstep.plugins.backends.onnx.ahead import Ahead
from tensorstep.plugins.backends.onnx.decisions import Decisions
from tensorstep.plugins.backends.onnx.graphs import Graph, Node
from tensorstep.plugins.backends.onnx.kernels import Kernel, Kernels
from tensorstep.plugins.backends.onnx.node_sites import NodeSites
from tensorstep.plugins.backends.onnx.reporter import Reporter
from tensorstep.plugins.backends.onnx.values import Datum, Edits, Scope, kinds_within

_NUMBERS = {NAN: np.nan, POS_INF: np.inf, NEG_INF: -np.inf}


class NodeError(Exception):
    """A node could not run. The cause is onnxruntime's error."""

    def __init__(self, op: Op, cause: Exception) -> None:
        super().__init__(f"{op.site.name}: {cause}")
        self.op, self.cause = op, cause


class Interpreter:
    def __init__(
        self,
        kernels: Kernels,
        sites: NodeSites,
        reporter: Reporter,
        weights: Mapping[Graph, Scope],
        edits: tuple[Edits, Edits],
        decisions: Decisions,
        ahead: Ahead | None,
    ) -> None:
        self.sites = sites
        self.reporter = reporter
        self._kernels = kernels
        self._weights = weights
        self._edits = edits
        self._decisions = decisions
        self._ahead = ahead
        self._scopes: list[Scope] = []

    @property
    def replacements(self) -> int:
        return self._edits[0].count + self._edits[1].count

    def live(self, record: Record) -> Datum | None:
        data = (datum for scope in self._scopes for datum in scope.values())
        return next((datum for datum in data if datum.record is record), None)

    def graph(self, graph: Graph, given: Scope) -> list[Datum]:
        """`given` has its inputs, and what it takes from the graphs around it."""
        self._scopes.append(scope := self._weights[graph] | given)
        try:
            for stretch in self._kernels.stretches(graph):
                if (first := stretch.nodes[0]).bodies:
                    self._control(first, scope)
                else:
                    self._stretch(stretch, scope)
            return [scope[name] for name in graph.outputs]
        finally:
            self._scopes.pop()

    def alone(self, node: Node, scope: Scope) -> Scope:
        try:
            return self._kernels.alone(node).run(scope)
        except Exception as error:
            operands = [scope[name] for name in node.reads]
            raise NodeError(Op(self.sites.of(node), operands), error) from error

    def _stretch(self, stretch: Kernel, scope: Scope) -> None:
        replacements, reporter, site_of = self.replacements, self.reporter, self.sites.of
        computed = self._computed(stretch, scope)
        for node in stretch.nodes:
            site, operands = site_of(node), [scope[name] for name in node.reads]
            if site.before:
                reporter.announce(site, operands)
            if self.replacements != replacements:
                computed = None
            made = self.alone(node, scope) if computed is None else computed
            outputs = {slot: made.pop(name) for slot, name in enumerate(node.outputs) if name}
            self._advance(node, scope, outputs)
            if node in self._decisions.unknown:
                self._decisions.learn(node, operands, outputs.values())
            if node.op in op_types.REARRANGING and outputs and not outputs[0].summary:
                outputs[0].summary = operands[0].summary
            if reporter.record(site, operands, outputs):
                if _overflows_float16(operands, outputs.values()):
                    computed = self._ahead = None  # a session on the CPU hides that, with float32
                self._deliver(node, operands, outputs)

    def _deliver(self, node: Node, operands: Sequence[Datum], outputs: dict[int, Datum]) -> None:
        site = self.sites.of(node)
        read: Sequence[Datum | float] = operands[: op_types.operands_read(node)]
        if node.op in op_types.LITERALS:  # blame takes a number as written on purpose
            read = [number for kind, number in _NUMBERS.items() if outputs[0].kinds & kind]
        route = partial(self._route, node, operands) if site.role is Role.MOVE else None
        self.reporter.deliver(site, read, outputs, route)

    def _computed(self, stretch: Kernel, scope: Scope) -> Scope | None:
        if self._ahead and not self.replacements and (made := self._ahead.take()) is not None:
            return made
        self._ahead = None
        with suppress(Exception):  # one at a time, the nodes show which of them fails
            return stretch.run(scope) if len(stretch.nodes) > 1 else None
        return None

    def _control(self, node: Node, scope: Scope) -> None:
        site = self.sites.of(node)
        self.reporter.announce(site, [scope[name] for name in node.reads])
        steering = control.steering(node, scope)
        try:
            results = control.run(self, node, scope)
        except control.Misfit as error:
            raise NodeError(Op(site, [scope[name] for name in node.reads]), error) from error
        outputs = {slot: results[slot][0] for slot, name in enumerate(node.outputs) if name}
        self._advance(node, scope, outputs)
        for slot, datum in outputs.items():
            parts = results[slot][1]
            self.reporter.report(site, [*parts, *steering], {slot: datum}, parts)

    def _advance(self, node: Node, scope: Scope, outputs: Mapping[int, Datum]) -> None:
        if 0 not in outputs:
            self.reporter.begin_without_first_slot(self.sites.of(node))
        for name in node.last_reads:
            del scope[name]
        for slot, datum in outputs.items():
            scope[node.outputs[slot]] = datum

    def _route(
        self, node: Node, operands: Sequence[Datum], stand_ins: Sequence[Array]
    ) -> Array | None:
        """Move the stand-ins as the node moved its floating-point operands."""
        if len(node.outputs) != 1 or len(stand_ins) != len(operands):
            return None
        swapped = {
            name: Datum(stand_in.astype(array.dtype), datum.kind)
            for name, datum, stand_in in zip(node.reads, operands, stand_ins, strict=True)
            if (array := datum.array()) is not None and is_inexact(array.dtype)
        }
        with suppress(Exception):
            scope = ChainMap(swapped, dict(zip(node.reads, operands, strict=True)))
            return np.asarray(self._kernels.alone(node).run(scope)[node.outputs[0]].item, "f")
        return None


def _overflows_float16(operands: Sequence[Datum], outputs: Iterable[Datum]) -> bool:
    is_spoilt = any(datum.kinds and datum.kind == "tensor(float16)" for datum in outputs)
    return is_spoilt and bool(operands) and not any(kinds_within(x.item) for x in operands)
