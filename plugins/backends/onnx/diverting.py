"""Sends the calls of a method elsewhere, even those of a `session.run` that was bound earlier."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import FunctionType
from typing import Any

from tensorstep.core.capture.tracer import patch


def divert(undo: ExitStack, owner: type, name: str, handler: Callable[..., Any]) -> None:
    """Until `undo` is closed, the handler gets the method as it was, and then its arguments."""
    method = vars(owner)[name]
    if not isinstance(method, FunctionType) or method.__closure__:  # its code cannot be swapped
        patch(undo, owner, name, lambda old: lambda *args, **named: handler(old, *args, **named))
        return
    original = FunctionType(method.__code__, method.__globals__, name, method.__defaults__)
    original.__kwdefaults__ = method.__kwdefaults__
    undo.callback(setattr, method, "__kwdefaults__", method.__kwdefaults__)
    undo.callback(setattr, method, "__code__", method.__code__)
    method.__kwdefaults__ = {"_tensorstep": partial(handler, original)}
    method.__code__ = _detour.__code__


def _detour(*args: Any, _tensorstep: Any, **kwargs: Any) -> Any:
    return _tensorstep(*args, **kwargs)
