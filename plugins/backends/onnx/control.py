"""If, Loop, Scan and calls of a model's functions, run in Python so that their insides are seen."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorstep.plugins.backends.onnx.graphs import CALL, Graph, Node
from tensorstep.plugins.backends.onnx.values import Datum, Scope

if TYPE_CHECKING:
    from tensorstep.plugins.backends.onnx.interpreter import Interpreter

Result = tuple[Datum, Sequence[Datum]]  # an output of the node, and what it is made of


class Misfit(Exception):
    """The node's operands, or its body's results, are not what it needs."""


def run(interpreter: Interpreter, node: Node, scope: Scope) -> list[Result]:
    call = _Call(interpreter, node, scope)
    if CALL in node.bodies:
        return call.function()
    return {"If": call.branch, "Loop": call.loop, "Scan": call.scan}[node.op]()


def steering(node: Node, scope: Scope) -> list[Datum]:
    """The operands that say which body runs, or how often."""
    number = 0 if CALL in node.bodies else {"If": 1, "Loop": 2}.get(node.op, 0)
    return [scope[name] for name in node.proto.input[:number] if name]


class _Call:
    def __init__(self, interpreter: Interpreter, node: Node, scope: Scope) -> None:
        self._interpreter = interpreter
        self._node = node
        self._outside = {name: scope[name] for name in node.reads}
        self._inputs: list[Any] = [scope[name] if name else None for name in node.proto.input]

    def function(self) -> list[Result]:
        body, given = self._node.bodies[CALL], [x for x in self._inputs if x is not None]
        names = [formal.name for formal in body.inputs]
        return _handed_on(self._interpreter.graph(body, dict(zip(names, given, strict=True))))

    def branch(self) -> list[Result]:
        taken = "then_branch" if _single(self._inputs[0]) else "else_branch"
        return _handed_on(self._enter(self._node.bodies[taken], ()))

    def loop(self) -> list[Result]:
        body = self._node.bodies["body"]
        limit: Any
        condition: Any
        (limit, condition), state = [*self._inputs, None][:2], self._inputs[2:]
        gathered: list[list[Datum]] = []
        for number in count() if limit is None else range(_single(limit)):
            if condition is not None and not _single(condition):
                break
            iteration = self._scalar(body, 0, np.int64(number))
            if not number:
                condition = self._scalar(body, 1, np.True_)
            condition, *results = self._iterate(number, [iteration, condition, *state])
            state = results[: len(state)]
            gathered.append(results[len(state) :])
        if not gathered:
            return self._without_iterations(state)
        return [*_handed_on(state), *(_stacked(parts, 0) for parts in zip(*gathered, strict=True))]

    def scan(self) -> list[Result]:
        node, body = self._node, self._node.bodies["body"]
        carried = len(self._inputs) - node.attribute("num_scan_inputs")
        state, scanned = self._inputs[:carried], self._inputs[carried:]
        rows = []
        for datum, (axis, backwards) in zip(
            scanned, self._ways("input", len(scanned)), strict=True
        ):
            rows.append(np.moveaxis(datum.item, axis, 0)[:: -1 if backwards else 1])
        if len(set(map(len, rows))) > 1:
            raise Misfit("its inputs differ in length")
        gathered: list[list[Datum]] = []
        for number in range(len(rows[0])):
            slices = [
                self._made(body, carried + at, np.array(rows[at][number, ...], order="C"), [datum])
                for at, datum in enumerate(scanned)
            ]
            results = self._iterate(number, [*state, *slices])
            state = results[:carried]
            gathered.append(results[carried:])
        if not gathered:
            return self._without_iterations(state)
        columns = zip(
            zip(*gathered, strict=True), self._ways("output", len(gathered[0])), strict=True
        )
        stacks = (_stacked(parts[:: -1 if back else 1], axis) for parts, (axis, back) in columns)
        return [*_handed_on(state), *stacks]

    def _ways(self, side: str, number: int) -> list[tuple[int, int]]:
        """The axis of each scanned input or output, and whether it goes backwards."""
        axes, directions = (
            self._node.attribute(f"scan_{side}_{what}") or [0] * number
            for what in ("axes", "directions")
        )
        return list(zip(axes, directions, strict=True))

    def _iterate(self, number: int, given: Sequence[Datum]) -> list[Datum]:
        with self._interpreter.reporter.in_iteration(number):
            return self._enter(self._node.bodies["body"], given)

    def _enter(self, body: Graph, given: Sequence[Datum]) -> list[Datum]:
        scope = {name: x for name, x in self._outside.items() if name not in body.weights}
        for formal, datum in zip(body.inputs, given, strict=False):
            wrap = formal.type.HasField("optional_type") and not datum.kind.startswith("optional")
            scope[formal.name] = (
                datum.twin(datum.item, f"optional({datum.kind})") if wrap else datum
            )
        return self._interpreter.graph(body, scope)

    def _scalar(self, body: Graph, position: int, element: np.generic) -> Datum:
        """A body may declare its counter and its condition with one axis."""
        rank = len(body.inputs[position].type.tensor_type.shape.dim)
        return self._made(body, position, np.full((1,) * rank, element), ())

    def _made(self, body: Graph, position: int, array: Any, sources: Sequence[Datum]) -> Datum:
        site = self._interpreter.sites.of_input(body, body.inputs[position].name, self._node)
        self._interpreter.reporter.report(site, sources, {0: (datum := Datum(array))})
        return datum

    def _without_iterations(self, state: Sequence[Datum]) -> list[Result]:
        """onnxruntime knows the shapes of the empty outputs."""
        made = self._interpreter.alone(self._node, self._outside)
        empty = [(made.get(name), ()) for name in self._node.outputs[len(state) :]]
        return [*_handed_on(state), *empty]  # type: ignore[list-item]


def _handed_on(data: Sequence[Datum]) -> list[Result]:
    return [(Datum(datum.item, datum.kind), [datum]) for datum in data]


def _stacked(parts: Sequence[Datum], axis: int) -> Result:
    if len({part.item.shape for part in parts}) > 1:
        raise Misfit("its iterations give outputs of different shapes")
    return Datum(np.stack([part.item for part in parts], axis)), parts


def _single(datum: Datum) -> Any:
    if datum.item.size != 1:
        raise Misfit(f"{datum.name} must have one element")
    return datum.item.item()
