"""The variables of one kind of `Session.run`, which are read in runs of their own."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import tensorflow as tf

from tensorstep.core.model import Phase
from tensorstep.plugins.backends.tensorflow import op_types
from tensorstep.plugins.backends.tensorflow.fetches import (
    own_copy,
    prepare,
    reading_of,
    variable_form,
)
from tensorstep.plugins.backends.tensorflow.graphs import Function, Node
from tensorstep.plugins.backends.tensorflow.interpreter import Known
from tensorstep.plugins.backends.tensorflow.values import (
    stand_in_for,
    tensor_of,
)
from tensorstep.plugins.backends.tensorflow.variables import Resource, Variable


class SessionVariables:
    """`variables` are all those of the session, by name. The new ones are added to them."""

    def __init__(self, session: Any, function: Function, variables: dict[str, Variable]) -> None:
        self.nodes = [node for node in function.nodes if node.op in op_types.VARIABLES]
        self._session = session
        self._variables = variables
        self._callables: dict[Any, Any] = {}
        trains = any(node.origin.phase is Phase.BACKWARD for node in function.nodes)
        collection = session.graph.get_collection("trainable_variables")
        trainable = {variable.name.rpartition(":")[0] for variable in collection}
        for node in self.nodes:
            variable = variables.setdefault(node.name, Variable(node.name, *variable_form(node)))
            if trains and node.name in trainable:
                variable.kind = "parameter"

    def known(
        self, stand_ins: Sequence[Node], before: dict[Node, Any], after: dict[Node, Any]
    ) -> Known:
        """What a replay starts from. It may write into the `stand_ins`."""
        known: Known = {node: [array] for node, array in before.items() if array is not None}
        for node in self.nodes:
            variable = self._variables[node.name]
            if node.op != "VarHandleOp":
                continue
            if node in stand_ins and before[node] is not None:
                known[node] = [Resource(stand_in_for(tensor_of(before[node])), variable)]
            else:
                known[node] = [Resource(None, variable, False, partial(self._now, node, after))]
        return known

    def _now(self, variable: Node, after: dict[Node, Any]) -> Any:
        return (after if variable in after else self.read([variable]))[variable]

    def read(self, variables: Sequence[Node]) -> dict[Node, Any]:
        """None for a variable that has no value yet."""
        found: dict[Node, Any] = dict.fromkeys(variables)
        if not variables:
            return found
        key = tuple(variables)
        if key not in self._callables:
            graph = self._session.graph
            names = {node: name for node in variables if (name := reading_of(graph, node))}
            call = names and prepare(self._session, (), [*names.values()], ())
            self._callables[key] = names, call
        names, call = self._callables[key]
        with suppress(tf.errors.FailedPreconditionError, tf.errors.NotFoundError):
            # A resource variable moves to new memory rather than change what has been read.
            pairs = zip(names, call() if names else (), strict=True)
            return found | {n: x if n.op == "VarHandleOp" else own_copy(x) for n, x in pairs}
        return found if len(variables) == 1 else {n: self.read([n])[n] for n in variables}
