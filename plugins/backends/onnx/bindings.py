"""Keeps track of what the program has bound to each IOBinding."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any
from weakref import WeakKeyDictionary

import onnxruntime

from tensorstep.core.errors import TensorstepError
from tensorstep.plugins.backends.onnx import private, tensors
from tensorstep.plugins.backends.onnx.diverting import divert

_METHODS = """bind_cpu_input bind_input bind_ortvalue_input bind_output bind_ortvalue_output
    clear_binding_inputs clear_binding_outputs""".split()


@dataclass
class _Pointer:
    """The arguments of `bind_input`."""

    device_type: str
    device_id: int
    element_type: Any
    shape: Sequence[int]
    address: int


class Bindings:
    def __init__(self, undo: ExitStack) -> None:
        """Every thread counts, since an address that was given up must never be read."""
        self._known: WeakKeyDictionary[Any, private.Bound] = WeakKeyDictionary()
        for name in _METHODS:
            parameters = signature(getattr(onnxruntime.IOBinding, name))
            divert(undo, onnxruntime.IOBinding, name, partial(self._note, parameters))

    def inputs(self, binding: Any, required: Sequence[str]) -> dict[str, Any]:
        """As arrays or OrtValues."""
        inputs = dict.fromkeys(required) | self._of(binding)[0]
        for name, given in inputs.items():
            if given is None:
                raise TensorstepError(f"it was not seen how its input {name} was bound")
            if isinstance(given, _Pointer):
                if given.device_type != "cpu":
                    raise TensorstepError(f"its input {name} is an address on {given.device_type}")
                inputs[name] = tensors.array_at(given.address, given.element_type, given.shape)
        return inputs

    def outputs(self, binding: Any) -> list[str]:
        return list(self._of(binding)[1])

    def _of(self, binding: Any) -> private.Bound:
        if binding not in self._known:
            self._known[binding] = private.bound_to(binding)
        return self._known[binding]

    def _note(self, parameters: Any, original: Any, /, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        binding, *given = parameters.bind(*args, **kwargs).arguments.values()
        method = original.__name__
        bound = self._of(binding)["output" in method]
        if method.startswith("clear"):
            bound.clear()
        elif method == "bind_input":
            pointer = bound[given[0]] = _Pointer(*given[1:])
            pointer.shape = tuple(pointer.shape)  # the program may change its list
        else:
            bound[given[0]] = None if "output" in method else given[1]
