"""tfdbg's tensor filters, which take a datum and a value."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorstep.core.errors import TensorstepError, compile_pattern
from tensorstep.core.filter import Filter
from tensorstep.core.model import Tensor
from tensorstep.core.trace.trace import Tensors, Trace
from tensorstep.plugins.backends.tensorflow.compat.calls import ArgumentError

TensorFilter = Callable[[Any, Any], object]


class Datum:
    """What tfdbg's filters get beside the value."""

    debug_op = "DebugIdentity"
    file_path = None

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor
        self.node_name, self.output_slot = tensor.site.name, tensor.slot
        self.tensor_name = f"{self.node_name}:{self.output_slot}"
        self.watch_key = f"{self.tensor_name}:{self.debug_op}"
        self.device_name = tensor.site.device or "/job:localhost/replica:0/task:0/device:CPU:0"
        self.timestamp = round(getattr(tensor, "time", 0) * 1e6)  # since the run began

    @property
    def dump_size_bytes(self) -> int:
        return self._tensor.value().nbytes

    def get_tensor(self) -> Any:
        return np.array(self._tensor.value())


def as_filter(name: str, function: TensorFilter) -> Filter:
    if not isinstance(name, str) or not callable(function):
        raise TypeError("add_tensor_filter takes a name, and a function of a datum and a tensor")
    if not name:
        raise ArgumentError("a tensor filter needs a name")

    def passes(tensor: Tensor) -> object:
        return function(datum := Datum(tensor), datum.get_tensor())

    text = (function.__doc__ or "").strip().partition("\n")[0]
    return Filter(name, passes, text, needs_value=True)


def any_passes(filter: Filter, excluded: str | None, trace: Trace) -> bool:
    """A filter that fails stops the runs too, and its listing then shows the error."""
    rows = trace.tensors.rows
    if pattern := excluded and compile_pattern(excluded):
        rows = rows[~trace.rows_where(lambda site: pattern.match(site.name))[rows]]
    try:
        return len(Tensors(trace, rows).split(filter)[0]) > 0
    except TensorstepError:
        return True
