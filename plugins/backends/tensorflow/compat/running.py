"""Runs one step of a graph, and nothing else: eagerly, in the user's session, or in a copy."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import tensorflow as tf

from tensorstep.core.errors import TensorstepError
from tensorstep.plugins.backends.tensorflow import op_types, private
from tensorstep.plugins.backends.tensorflow.compat.schedule import PLACEHOLDERS, Schedule, Step
from tensorstep.plugins.backends.tensorflow.fetches import reading_of
from tensorstep.plugins.backends.tensorflow.graphs import Node
from tensorstep.plugins.backends.tensorflow.kernels import prepared
from tensorstep.plugins.backends.tensorflow.values import RESOURCE, VARIANT, array_of, tensor_of

Values = dict[str, Any]  # arrays or eager tensors, by the names of the graph's tensors
Lookup = Callable[[str], Any]


class Runner:
    def __init__(self, session: Any, schedule: Schedule, used: set[str]) -> None:
        self._session, self._graph = session, session.graph
        self._schedule = schedule
        self._used = used
        tensor_of(np.zeros(1))  # a process's first tensor is slow, and no step should wait for it

    def run(self, step: Step, given: Lookup, fed: Values) -> Values:
        """`given` has what earlier steps made; `fed` stands in for tensors wherever they are."""
        schedule, node = self._schedule, step.nodes[0]
        if len(step.nodes) == 1:
            if node.op == "NoOp" or (
                node in schedule.handles and node.op not in op_types.REF_VARIABLES
            ):
                return {}
            if node.op in (*op_types.REF_VARIABLES, "ReadVariableOp"):
                variable = schedule.handles.get(node) or next(iter(step.variables))
                if (value := self.read(variable)) is not None or node is variable:
                    return {node.labels[0]: value}
            elif _is_pure(node):
                with suppress(tf.errors.OpError, _Unmade):  # the session's error names the node
                    return _run_eagerly(node, given)
        if schedule.repeated_by(step):
            return self._run_in_copy(step, given, fed)
        return self._run_in(
            self._session, step, self._feeds(schedule.run_with(step), step, given, fed)
        )

    def read(self, variable: Node) -> Any:
        """None if it has no value yet."""
        if name := reading_of(self._graph, variable):
            with suppress(tf.errors.FailedPreconditionError, tf.errors.NotFoundError):
                return np.array(_run(self._session, (), [name], {})[name])
        return None

    def load(self, variable: Node, value: Any) -> None:
        """Through the op that initialises it, since the graph must not grow."""
        handle = self._graph.get_tensor_by_name(variable.labels[0])
        for op in handle.consumers():
            is_assignment = op.type in ("Assign", "AssignVariableOp") and op.inputs[0] is handle
            if is_assignment and not op.control_inputs:
                _run(self._session, [op.name], (), {op.inputs[1].name: value})
                return
        raise TensorstepError(f"{variable.name} cannot be set: the graph has no initializer for it")

    def _feeds(self, nodes: Iterable[Node], step: Step, given: Lookup, fed: Values) -> Values:
        schedule = self._schedule
        feeds = {name: value for name, value in fed.items() if name in schedule.ports}
        feeds = {n: v for n, v in feeds.items() if schedule.ports[n][0] not in schedule.handles}
        for node in nodes:
            for position, (source, slot) in enumerate(node.inputs if node.definition else ()):
                if schedule.step_of[source] is not step and schedule.is_fed(node, position):
                    feeds[source.labels[slot]] = given(source.labels[slot])
            if node.op in PLACEHOLDERS or node.definition is None:
                feeds |= {label: given(label) for label in node.labels}
        return {name: value for name, value in feeds.items() if value is not None}

    def _run_in(self, session: Any, step: Step, feeds: Values) -> Values:
        schedule = self._schedule
        outer = [node for node in step.nodes if not schedule.is_inside(node)]
        names = [
            label
            for node in outer
            for slot, label in enumerate(node.labels)
            if schedule.is_portable((node, slot)) and (not slot or label in self._used)
        ]
        return _run(
            session, [node.name for node in outer], [n for n in names if n not in feeds], feeds
        )

    def _run_in_copy(self, step: Step, given: Lookup, fed: Values) -> Values:
        """A copy has no control edges to effects that have happened. It borrows the variables."""
        own = {label for node in step.nodes for label in node.labels}
        feeds = self._feeds(step.nodes, step, given, {n: v for n, v in fed.items() if n in own})
        definition, renamed = self._copy_of(step, feeds.keys() - own)
        with tf.Graph().as_default() as graph, tf.compat.v1.Session() as copy:
            tf.import_graph_def(definition, name="")
            readings = {}
            for variable in step.variables:
                handle = graph.get_tensor_by_name(variable.labels[0])
                assignment, source, readings[variable] = _accessors(variable, handle)
                if (value := self.read(variable)) is not None:
                    _run(copy, [assignment.name], (), {source.name: value})
            values = self._run_in(copy, step, {renamed.get(n, n): v for n, v in feeds.items()})
            for variable, reading in readings.items() if step.writes else ():
                with suppress(tf.errors.FailedPreconditionError, tf.errors.NotFoundError):
                    self.load(variable, _run(copy, (), [reading.name], {})[reading.name])
        return values

    def _copy_of(self, step: Step, fed: Iterable[str]) -> tuple[Any, dict[str, str]]:
        schedule, definition = self._schedule, tf.compat.v1.GraphDef()
        definition.versions.CopyFrom(self._graph.graph_def_versions)
        if any(node.functions for node in step.nodes):
            definition.library.CopyFrom(self._graph.as_graph_def().library)
        renamed = {}
        for number, name in enumerate(fed):
            source, slot = schedule.ports[name]
            stand_in = definition.node.add(name=f"tensorstep_input_{number}", op="Placeholder")
            stand_in.attr["dtype"].type = source.dtypes[slot]
            renamed[name] = f"{stand_in.name}:0"
        for node in (*step.variables, *step.nodes):
            (copy := definition.node.add()).CopyFrom(node.definition)
            copy.ClearField("device")
            copy.attr.pop("_class", None)
            labels = (schedule.handles.get(s, s).labels[slot] for s, slot in node.inputs)
            controls = (f"^{c.name}" for c in node.controls if schedule.step_of[c] is step)
            copy.input[:] = [*(renamed.get(label, label) for label in labels), *controls]
        return definition, renamed


class _Unmade(Exception):
    """An operand has no value: it is a variable that was never initialised."""


def _is_pure(node: Node) -> bool:
    opaque = {RESOURCE, VARIANT}.intersection(node.dtypes)
    return not (opaque or node.functions or op_types.is_stateful(node.op))


def _run_eagerly(node: Node, given: Lookup) -> Values:
    operands = [given(source.labels[slot]) for source, slot in node.inputs]
    if any(operand is None for operand in operands):
        raise _Unmade
    made = prepared(node).run(operands)
    return dict(zip(node.labels, made or (), strict=True))


def _run(session: Any, targets: Iterable[str], names: Iterable[str], feeds: Values) -> Values:
    find, names = session.graph.as_graph_element, list(names)
    arrays = {find(name).ref(): array_of(value) for name, value in feeds.items()}
    elements = [list(map(find, part)) for part in (targets, names)]
    made = private.run_session(session, *elements, arrays, None, None)
    return {name: as_array(value).copy() for name, value in zip(names, made, strict=True)}


def as_array(value: Any) -> Any:
    """A session gives a single string as bytes."""
    return np.array(value, object) if isinstance(value, bytes) else np.asarray(value)


def _accessors(variable: Node, handle: Any) -> tuple[Any, Any, Any]:
    """An op that sets a variable, the placeholder that it takes, and a tensor that reads it."""
    dtype = tf.as_dtype(variable.definition.attr["dtype"].type)
    source = tf.compat.v1.placeholder(dtype)
    if variable.op in op_types.REF_VARIABLES:
        return tf.raw_ops.Assign(ref=handle, value=source, validate_shape=False).op, source, handle
    reading = tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)
    return tf.raw_ops.AssignVariableOp(resource=handle, value=source), source, reading
