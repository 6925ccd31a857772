"""The program's own function in a guard's place, since only it can go on with its kernels' state.

Only its results can be checked. To replay a call, its random numbers have to be found again: a
twin draws the same sequence from its start, until it gives the very results that the call gave.
"""

from collections.abc import Sequence
from time import monotonic
from typing import Any

import numpy as np
import tensorflow as tf

from tensorstep.plugins.backends.tensorflow import op_types, private
from tensorstep.plugins.backends.tensorflow.effects import effects_of
from tensorstep.plugins.backends.tensorflow.graphs import Function, Node
from tensorstep.plugins.backends.tensorflow.guards import Guard, Result
from tensorstep.plugins.backends.tensorflow.interpreter import Known
from tensorstep.plugins.backends.tensorflow.values import (
    FLOATS,
    array_of,
    kinds_of,
    read_all,
    stand_in_for,
)

PATIENCE = 5.0  # seconds of searching


class Original:
    def __init__(self, function: Function, dtypes: dict[int, int]) -> None:
        effects = effects_of(function)
        self._written = effects.written(function, dtypes)
        self._name, self._outputs, self._dtypes = function.name, len(function.outputs), dtypes
        self.stand_ins = self.checked = list(self._written)
        self.takes_effect = np.ones(1, bool)
        self._twin: Guard | None = None
        self._can_search = effects.replayable and all(map(_may_run_again, function.all_nodes()))

    def call(self, tensors: Sequence[Any]) -> Result:
        before = read_all(tensors, self._written)
        outputs = private.call_function(self._name, tensors, self._outputs) or []
        is_finite = not any(map(kinds_of, self._results(outputs, tensors)))
        return Result(list(outputs), np.array([is_finite]), (), before)

    def search(self, function: Function, tensors: Sequence[Any], result: Result) -> Known | None:
        """What a guard would have kept of the call that has just ended."""
        wanted = self._results(result.outputs, tensors)
        is_telling = any(x is not None and private.dtype_number(x) in FLOATS for x in wanted)
        if not self._can_search or not is_telling or any(x is None for x in result.before):
            return None
        self._can_search, copies, end = False, list(tensors), monotonic() + PATIENCE
        twin = self._twin = self._twin or Guard(function, self._dtypes, keep_all=False)
        while monotonic() < end:
            for position, tensor in zip(self.stand_ins, result.before, strict=True):
                copies[position] = stand_in_for(tensor)
            try:
                found = twin.call(copies)
            except tf.errors.OpError:  # other numbers may fail where the call's did not
                continue
            if all(map(_is_same, self._results(found.outputs, copies), wanted)):
                self._can_search = True  # the twin has not gone past the program's function
                return twin.known(found)
        return None

    def _results(self, outputs: Sequence[Any], tensors: Sequence[Any]) -> list[Any]:
        return [*outputs, *read_all(tensors, self._written)]


def _may_run_again(node: Node) -> bool:
    """Whether a twin's node does the same, and has no effect beyond variables."""
    if node.functions or not op_types.is_stateful(node.op):
        return True
    of_variables = node.op in op_types.READS or op_types.writes(node.op)
    return of_variables or node.is_seeded or node.op in ("Assert", "DisableCopyOnRead")


def _is_same(one: Any, other: Any) -> bool:
    a, b = array_of(one), array_of(other)
    if a is None or b is None:
        return True
    return a.tolist() == b.tolist() if a.dtype == object else a.tobytes() == b.tobytes()
