"""Sends the calls of a method elsewhere, even those of a `session.run` that was bound earlier."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, update_wrapper
from types import FunctionType
from typing import Any


@contextmanager
def diverted(owner: type, name: str, handler: Callable[..., Any]) -> Iterator[None]:
    """The handler gets the method as it was, and then the arguments of the call."""
    method = vars(owner)[name]
    if not isinstance(method, FunctionType) or method.__closure__:  # its code cannot be swapped
        setattr(owner, name, _wrapper(method, handler))
        try:
            yield
        finally:
            setattr(owner, name, method)
        return
    original = FunctionType(method.__code__, method.__globals__, name, method.__defaults__)
    original.__kwdefaults__ = method.__kwdefaults__
    method.__kwdefaults__ = {"_tensorstep": partial(handler, original)}
    method.__code__ = _detour.__code__
    try:
        yield
    finally:
        method.__code__, method.__kwdefaults__ = original.__code__, original.__kwdefaults__


def _wrapper(method: Any, handler: Callable[..., Any]) -> Any:
    return update_wrapper(lambda *args, **kwargs: handler(method, *args, **kwargs), method)


def _detour(*args: Any, _tensorstep: Any, **kwargs: Any) -> Any:
    return _tensorstep(*args, **kwargs)
