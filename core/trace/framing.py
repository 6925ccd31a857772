"""The bytes around the messages of a .tstep file, and dataclasses as messages."""

import dataclasses
import struct
from enum import Enum
from functools import cache
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from tensorstep.core.model import Frame

T = TypeVar("T")

MAGIC = b"\x89TSTEP\r\n"
VERSION = 1
PREAMBLE = struct.Struct("<8sI")  # magic, version
ENTRY_HEAD = struct.Struct("<IQ")  # the size of a serialised Entry, and its XXH3-64
ALIGNMENT = 64
BLOCK = 1 << 20  # bytes of values per checksum


def aligned(position: int) -> int:
    return position + -position % ALIGNMENT


def to_fields(value: Any) -> Any:
    """A dataclass as the keyword arguments of the message that has the same fields."""
    if isinstance(value, Frame):
        return {name: to_fields(item) for name, item in value._asdict().items()}
    if dataclasses.is_dataclass(value):
        return {f.name: to_fields(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, tuple | list):
        return [to_fields(item) for item in value]
    # Paths may hold lone surrogates, which protobuf refuses.
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def from_message(kind: type[T], message: Any) -> T:
    """The inverse of to_fields."""
    fields: dict[str, Any] = {}
    for name, hint in _hints(kind).items():  # type: ignore[arg-type]
        optional = isinstance(hint, UnionType)
        if optional and not message.HasField(name):
            fields[name] = None
        else:
            fields[name] = _from_field(
                get_args(hint)[0] if optional else hint, getattr(message, name)
            )
    return kind(**fields)


@cache
def _hints(kind: Any) -> dict[str, Any]:
    return get_type_hints(kind)


def _from_field(hint: Any, value: Any) -> Any:
    if container := get_origin(hint):
        return container(_from_field(get_args(hint)[0], item) for item in value)
    if hint is Frame or dataclasses.is_dataclass(hint):
        return from_message(hint, value)  # type: ignore[arg-type]
    return hint(value) if issubclass(hint, Enum) else value
