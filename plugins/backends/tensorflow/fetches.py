"""Which tensors to take out of a `Session.run`, beyond those that the program asks for."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tensorstep.plugins.backends.tensorflow import op_types, private
from tensorstep.plugins.backends.tensorflow.coverage import tensors_to_check
from tensorstep.plugins.backends.tensorflow.effects import effects_of
from tensorstep.plugins.backends.tensorflow.graphs import Function, Node, Port, inside_control_flow
from tensorstep.plugins.backends.tensorflow.values import FLOATS, RESOURCE, VARIANT

_LARGE = 1 << 22  # elements of a reference variable that is not worth a copy at every step


class Fetches:
    """`ports` are taken in the run itself. `before` and `after` are variables, read around it."""

    def __init__(self, graph: Any, function: Function, *, keep_all: bool) -> None:
        effects = effects_of(function)
        self.checks = tensors_to_check(function, outermost=True)
        self.opaque = [n for n in function.nodes if any(map(_is_opaque, n.functions))]
        inside = {
            effects.roots[port][0]
            for node in function.nodes
            if node.functions and node not in self.opaque
            for port in node.inputs
            if port in effects.roots
        }
        self.stand_ins = [node for node in function.nodes if node in inside]
        self.after = [
            root
            for (root, _), access in effects.access.items()
            if (access.dense_writes or access.opaque) and variable_form(root)[0] in FLOATS
        ]
        references = _references_read(function)
        copied = [n for n in references if keep_all or math.prod(variable_form(n)[1]) < _LARGE]
        self.before = [*self.stand_ins, *copied]
        # Fetched, a view of a reference variable would show an update that came after it.
        views, lost = set(references), set(references) - set(copied)
        wanted = {node for node, _ in self.checks} | effects.unrepeatable | set(self.opaque)
        for node in function.nodes:
            sources = {source for source, _ in node.inputs}
            if node.op in op_types.ALIASING and not node.controls and node.inputs[0][0] in views:
                views.add(node)
                lost |= {node} if sources & lost else set()
            elif node.op in op_types.READS or sources & lost or (keep_all and node.op != "Const"):
                wanted.add(node)
        inside_v1 = inside_control_flow(function.nodes)
        self.ports: list[Port] = [
            (node, slot)
            for node in function.nodes
            if node in wanted and node not in views and node.op not in op_types.REF_VARIABLES
            for slot, dtype in enumerate(node.dtypes)
            if dtype not in (RESOURCE, VARIANT) and node not in inside_v1
            if graph.is_fetchable(_operation(graph, node))
            if not node.functions or node in self.opaque or (node, slot) in self.checks
        ]
        self.ports = list(dict.fromkeys([*self.ports, *filter(None, function.outputs)]))


def variable_form(node: Node) -> tuple[int, tuple[int, ...]]:
    attributes = node.definition.attr
    if "dtype" not in attributes or "shape" not in attributes:
        return 0, ()
    return attributes["dtype"].type, tuple(max(d.size, 0) for d in attributes["shape"].shape.dim)


def reading_of(graph: Any, variable: Node) -> str | None:
    """The graph's tensor that gives a variable's value and needs nothing else."""
    if variable.op in op_types.REF_VARIABLES:
        return variable.labels[0]
    readers = _operation(graph, variable).outputs[0].consumers()
    plain = (r for r in readers if r.type == "ReadVariableOp" and not r.control_inputs)
    return next((r.outputs[0].name for r in plain if graph.is_fetchable(r)), None)


def prepare(
    session: Any, feeds: Sequence[str], fetches: Sequence[str], targets: Sequence[str]
) -> Any:
    options = private.CallableOptions(feed=feeds, fetch=fetches, target=targets)
    return private.session_callable(session, options)


def own_copy(array: Any) -> Any:
    """Unlike `Session.run`, a prepared run gives arrays that may share a variable's memory."""
    return array.copy() if isinstance(array, np.ndarray) else array


def _operation(graph: tf.Graph, node: Node) -> Any:
    return graph.get_operation_by_name(node.name)


def _is_opaque(function: Function) -> bool:
    effects = effects_of(function)
    return effects.has_unrepeatable or not effects.replayable


def _references_read(function: Function) -> list[Node]:
    """Those that are only assigned to may have no value yet."""
    read = {port[0] for port in function.outputs if port}
    for node in function.nodes:
        overwrites = node.op in ("Assign", "IsVariableInitialized")
        read.update(source for source, _ in node.inputs[overwrites:])
    return [node for node in function.nodes if node.op in op_types.REF_VARIABLES and node in read]
