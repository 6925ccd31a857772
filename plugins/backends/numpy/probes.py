"""What instrumented code calls.

`a + b` becomes `probe.end(probe.begin(a, b)())`. `begin` returns a partial, which has no Python
frame, so the operation still runs straight from the user's frame: warnings, tracebacks and callees
that look at their caller see what they would without us.
"""

from __future__ import annotations

import builtins
import math
import operator
import sys
from collections.abc import Callable, Sequence
from functools import partial
from types import BuiltinFunctionType
from typing import TYPE_CHECKING, Any

from numpy import ndarray

if TYPE_CHECKING:
    from tensorstep.plugins.backends.numpy.ops import Ops

active: Ops | None = None  # instrumented code may outlive its run, and is then inert

inert: set[type] = {int, str, bool}  # and the tensors of the frameworks that see their own ops

_CONTAINERS = frozenset([list, tuple, dict, set, str, bytes])


def is_plain(a: Any, b: Any = 0) -> bool:
    """Whether no operator on these can be an op of NumPy's, or meet a non-finite float."""
    left, right = type(a), type(b)
    return (left in inert or (left is float and a - a == 0)) and (
        right in inert or (right is float and b - b == 0)
    )


def is_plain_call(function: Any, args: Sequence[Any]) -> bool:
    """Whether it is Python's own function on Python's own finite numbers and text."""
    if type(function) is BuiltinFunctionType:
        owner = function.__self__
        if not (type(owner) in _CONTAINERS or owner is math or owner is builtins):
            return False
    elif function is not str and function is not int:
        return False
    for arg in args:
        cls = type(arg)
        if not (cls is int or cls is str or (cls is float and arg - arg == 0)):
            return False
    return True


class Probe:
    """One operator or call in the user's source. `function` is None for a call."""

    __slots__ = ("function", "pending")

    def __init__(self, function: Callable[..., Any] | None = None) -> None:
        self.function = function
        self.pending: Any = None

    def __reduce__(self) -> Any:
        return Probe, (self.function,)  # as when cloudpickle sends a function to a worker

    def binary(self, a: Any, b: Any) -> Callable[[], Any]:
        call = partial(self.function, a, b)  # type: ignore[arg-type, misc]
        if is_plain(a, b):
            self.pending = None
        elif active:
            return active.begin(self, call, sys._getframe(1))
        return call

    def index(self, container: Any, key: Any) -> Callable[[], Any]:
        call = partial(operator.getitem, container, key)
        if not issubclass(type(container), ndarray):
            self.pending = None
        elif active:
            return active.begin(self, call, sys._getframe(1))
        return call

    def store(self, value: Any, container: Any, key: Any) -> Callable[[], Any]:
        """The arguments are in the order in which Python evaluates an assignment."""
        call = partial(operator.setitem, container, key, value)
        if not issubclass(type(container), ndarray):
            self.pending = None
        elif active:
            return active.begin(self, call, sys._getframe(1))
        return call

    def target(self, container: Any) -> Any:
        """For a store that is no statement of its own, as in `x[0], x[1] = pair`."""
        return _Target(self, container) if isinstance(container, ndarray) else container

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Callable[[], Any]:
        if not callable(function) or isinstance(function, partial):
            function, args = operator.call, (function, *args)
        call = partial(function, *args, **kwargs)
        if active and (kwargs or active.arrays.following or not is_plain_call(function, args)):
            return active.begin(self, call, sys._getframe(1))
        self.pending = None
        return call

    def end(self, result: Any) -> Any:
        if self.pending is not None:
            return active.end(self, result, sys._getframe(1)) if active else self._drop(result)
        return result

    def show(self, value: Any) -> Any:
        """A value in an f-string."""
        if active:
            active.shown(value)
        return value

    def release(self, array: Any) -> Any:
        """`resize` refuses an array that anything refers to, even weakly."""
        if active:
            active.arrays.forget(array)
        return array

    @staticmethod
    def is_text(value: Any) -> bool:
        """`text += more` takes linear time only while nothing else refers to the text."""
        return type(value) is str

    def caught(self) -> None:
        if active:
            active.abandon(sys.exc_info()[2])

    def importing(self) -> None:
        if active:
            active.threads.apply()

    def enter(self) -> None:
        if active:
            active.loops.enter()
            active.loops.in_probed(1)

    def iterate(self) -> None:
        if active:
            active.loops.iterate()

    def leave(self) -> None:
        if active:
            active.loops.leave()
            active.loops.in_probed(-1)

    def _drop(self, result: Any) -> Any:
        self.pending = None
        return result


class _Target:
    def __init__(self, probe: Probe, array: Any) -> None:
        self._probe = probe
        self._array = array

    def __setitem__(self, key: Any, value: Any) -> None:
        self._probe.end(self._probe.store(value, self._array, key)())
