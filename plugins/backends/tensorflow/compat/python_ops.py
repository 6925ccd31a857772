"""tdb's Python and plot ops: functions that stand in a graph as nodes."""

from collections.abc import Callable, Iterable, Sequence, Set, ValuesView
from importlib.util import find_spec
from itertools import count
from typing import Any

import numpy as np
import tensorflow as tf

from tensorstep.core.errors import TensorstepError
from tensorstep.core.figures import is_figure, show_figure
from tensorstep.core.wording import counted
from tensorstep.plugins.backends.tensorflow.compat.calls import ArgumentError
from tensorstep.plugins.backends.tensorflow.compat.schedule import PLACEHOLDERS, reached
from tensorstep.plugins.backends.tensorflow.compat.walk import Insert

_MAKER = "tensorstep_maker"  # hangs on a placeholder's op, and so lives as long as its graph


class PythonOp:
    """It is the `ctx` that its function gets, which may keep anything on it."""

    node_type = "Python"
    _numbers = count()

    def __init__(self, fn: Callable[..., Any], inputs: Any, outputs: Any) -> None:
        if not callable(fn):
            raise TypeError(f"an op needs a function, not {type(fn).__name__}")
        self.name = f"{self.node_type}_{next(self._numbers)}"
        self.inputs, self.outputs = list(map(_as_tensor, as_list(inputs))), as_list(outputs)
        for output in self.outputs:
            if not tf.is_symbolic_tensor(output) or output.op.type not in PLACEHOLDERS:
                raise TypeError(
                    f"the outputs of a Python op are placeholders, and {output!r} is none"
                )
            if any(output is tensor for tensor in self.inputs):
                raise ArgumentError(f"{self.name} depends on its own output")
            if maker := maker_of(output):
                raise ArgumentError(f"{output.name} is an output of {maker.name} already")
        for output in self.outputs:
            setattr(output.op, _MAKER, self)
        self.__function = fn
        # Apart from the attributes, since the function may use any name for its own state.
        self.__insert = Insert(self.name, tuple(self.inputs), tuple(self.outputs), self.__compute)

    def as_insert(self) -> Insert:
        return self.__insert

    def _call(self, function: Callable[..., Any], arrays: Sequence[Any]) -> Any:
        return function(self, *arrays)

    def __compute(self, *arrays: Any) -> Sequence[Any]:
        return _one_per_output(self._call(self.__function, arrays), self.__insert)

    def __repr__(self) -> str:
        return f"<{self.__insert.name}>"


class PlotOp(PythonOp):
    node_type = "Plot"
    _numbers = count()

    def _call(self, function: Callable[..., Any], arrays: Sequence[Any]) -> Any:
        from matplotlib import pyplot

        blank, earlier = pyplot.figure(), set(pyplot.get_fignums())  # not one of the user's own
        try:
            results = function(self, *arrays)
            figure = results if is_figure(results) else pyplot.gcf()
            if figure.axes or figure.images or figure.texts:
                show_figure(self.as_insert().name, figure)
        finally:
            for number in {blank.number, *set(pyplot.get_fignums()) - earlier}:
                pyplot.close(number)
        return results


def python_op(fn: Callable[..., Any], inputs: Any = None, outputs: Any = None) -> Any:
    """Make `fn(ctx, *arrays)` a node. Gives the first of its placeholders, or else the op."""
    return handle_of(PythonOp(fn, inputs, outputs))


def plot_op(fn: Callable[..., Any], inputs: Any = None, outputs: Any = None) -> Any:
    """The same, and the matplotlib figure that `fn` draws is shown."""
    if not find_spec("matplotlib"):
        raise TensorstepError("plot_op needs matplotlib: pip install 'tensorstep[notebook]'")
    return handle_of(PlotOp(fn, inputs, outputs))


def handle_of(op: PythonOp) -> Any:
    return next(iter(op.as_insert().outputs), op)


def maker_of(element: Any) -> PythonOp | None:
    """The Python op behind a placeholder."""
    return getattr(getattr(element, "op", element), _MAKER, None)


def needed_ops(roots: Iterable[Any], fed: set[str]) -> list[PythonOp]:
    """The Python ops that these tensors and ops depend on. What is fed needs nothing."""

    def makers(tensors: Iterable[Any]) -> list[Any]:
        return [tensor.op for tensor in tensors if tensor.name not in fed]

    def needs(op: Any) -> list[Any]:
        if isinstance(op, PythonOp):
            return makers(op.as_insert().inputs)
        return [maker] if (maker := maker_of(op)) else [*makers(op.inputs), *op.control_inputs]

    ops = [op for root in roots for op in (makers([root]) if tf.is_tensor(root) else [root])]
    return [op for op in reached(ops, needs) if isinstance(op, PythonOp)][::-1]


def as_list(items: Any) -> list[Any]:
    if isinstance(items, list | tuple | Set | ValuesView):
        return list(items)
    return [] if items is None else [items]


def _one_per_output(results: Any, insert: Insert) -> Sequence[Any]:
    """A list has one item for each output, unless it can only be the value of a single one."""
    outputs = insert.outputs
    if not outputs:
        return ()
    if not isinstance(results, list | tuple):
        results = [] if results is None else [results]
    elif len(outputs) == 1 and (len(results) != 1 or outputs[0].shape.rank == np.ndim(results)):
        results = [results]
    if len(results) != len(outputs):
        wanted = counted(len(outputs), "output")
        raise ArgumentError(f"{insert.name} has {wanted}, and its function gave {len(results)}")
    return results  # type: ignore[no-any-return]


def _as_tensor(item: Any) -> Any:
    tensor = item.graph.as_graph_element(item) if isinstance(item, tf.Variable) else item
    if not tf.is_symbolic_tensor(tensor):
        raise TypeError(
            f"the inputs of a Python op are a graph's tensors, not {type(item).__name__}"
        )
    return tensor
