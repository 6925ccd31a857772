"""NumPy's arrays and random generators in a guarded call."""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorstep.core.capture.custody import Custodian
from tensorstep.core.model import Array
from tensorstep.core.statistics import kinds_in

_SAMPLE = 64  # elements that stand for an array's content
_TWISTER = 625 * 4  # bytes of the Mersenne Twister's words and position
_GENERATORS = (np.random.Generator, np.random.RandomState)


class NumpyCustodian(Custodian):
    def __init__(self) -> None:
        self._source: Any = None
        self._words: Any = b""  # its memory, if it is a Mersenne Twister
        self._raw = b""
        self._state: Any = None

    def is_tensor(self, kind: type) -> bool:
        return issubclass(kind, (np.ndarray, np.floating, *_GENERATORS))

    def kinds(self, tensors: Sequence[Any]) -> Sequence[int]:
        arrays = map(self.array, tensors)
        return [0 if array is None else kinds_in(array) for array in arrays]

    def array(self, tensor: Any) -> Array | None:
        if isinstance(tensor, _GENERATORS) or tensor.dtype.hasobject:
            return None
        return np.asarray(tensor.filled(0) if hasattr(tensor, "filled") else tensor)

    def version(self, tensor: Any) -> object:
        if not self.is_mutable(tensor):
            return 0
        if isinstance(tensor, _GENERATORS):
            return None
        return np.asarray(tensor).flat[:: tensor.size // _SAMPLE | 1].tobytes()

    def copy(self, tensor: Any) -> Any:
        if isinstance(tensor, np.random.Generator):
            return tensor.bit_generator.state
        return tensor.get_state(False) if self.is_random(tensor) else tensor.copy()

    def restore(self, tensor: Any, copy: Any) -> Any:
        if isinstance(tensor, np.random.Generator):
            tensor.bit_generator.state = copy
        elif self.is_random(tensor):
            tensor.set_state(copy)
        elif self.is_mutable(tensor) and tensor.shape == copy.shape:
            tensor[...] = copy
        return tensor

    def size(self, tensor: Any) -> int:
        return 0 if isinstance(tensor, _GENERATORS) else int(tensor.nbytes)

    def is_mutable(self, tensor: Any) -> bool:
        if isinstance(tensor, np.ndarray):
            return tensor.flags.writeable and not isinstance(tensor, np.memmap)
        return isinstance(tensor, _GENERATORS)

    def is_random(self, tensor: Any) -> bool:
        return isinstance(tensor, _GENERATORS)

    def is_state(self, tensor: Any) -> bool:
        return isinstance(tensor, np.ndarray)  # a scalar is mostly a figure for a report

    def random_state(self) -> Callable[[], object]:
        """Reading it takes longer than a small step's checks, so see first whether it has moved."""
        source = np.random.get_bit_generator()  # type: ignore[attr-defined]
        if source is not self._source:
            self._source, self._words = source, b""
            if type(source) is np.random.MT19937:
                self._words = (ctypes.c_char * _TWISTER).from_address(source.ctypes.state_address)
        raw = bytes(self._words)
        if not raw or raw != self._raw or self._state["has_gauss"]:
            self._raw, self._state = raw, np.random.get_state(legacy=False)
        return partial(np.random.set_state, self._state)
