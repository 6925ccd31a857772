"""Reads a message from a file, and leaves the elements of large tensors where they are."""

import mmap
from collections.abc import Mapping
from typing import TypeAlias

from google.protobuf.message import DecodeError

from tensorstep.plugins.tfdbg.tfdbg_pb2 import TensorProto

# The field numbers that lead from a message to its tensors. An empty route ends at a tensor.
Route: TypeAlias = Mapping[int, "Route"]

SMALL = 1 << 15  # bytes; a message up to this size is simply read
LARGEST = (1 << 31) - 1  # bytes of a message, which is protobuf's own limit
_CONTENT = TensorProto.TENSOR_CONTENT_FIELD_NUMBER
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class Refused(DecodeError):
    """Damage that can be named. The message goes on from the name of the file."""


def require_size(size: int) -> None:
    if size > LARGEST:
        raise Refused("is larger than the limit of 2 GiB")


def read_hollow(descriptor: int, start: int, size: int, route: Route) -> bytes:
    """The message at this place, with a position in the file for each large tensor's content."""
    require_size(size)
    with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as data:
        if start + size > len(data):
            raise DecodeError("the file ends early")
        return _hollow(data, start, start + size, route)


def _hollow(data: mmap.mmap, at: int, end: int, route: Route) -> bytes:
    parts = []
    while at < end:
        first = at
        tag, body = _varint(data, at, end)
        field, wire_type = divmod(tag, 8)
        if not route and field > _CONTENT:  # listed elements, perhaps millions of fields
            parts.append(data[first:end])
            break
        if wire_type == _VARINT:
            at = _varint(data, body, end)[1]
        elif wire_type == _DELIMITED:
            size, body = _varint(data, body, end)
            at = body + size
        else:
            at = body + _FIXED_SIZES.get(wire_type, end)
        if at > end or not field:
            raise DecodeError("a field runs past its message")
        if at - body > SMALL and field in route:
            inner = _hollow(data, body, at, route[field])
            parts += [_encoded(tag), _encoded(len(inner)), inner]
        elif at - body > SMALL and field == _CONTENT and not route:
            left = TensorProto(content_start=body, content_size=at - body)
            parts.append(left.SerializeToString())
        else:
            parts.append(data[first:at])
    return b"".join(parts)


def _varint(data: mmap.mmap, at: int, end: int) -> tuple[int, int]:
    number = 0
    for index, byte in enumerate(data[at : min(at + 10, end)]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, at + index + 1
    raise DecodeError("a number has no end")


def _encoded(number: int) -> bytes:
    if number < 0x80:
        return bytes([number])
    return bytes([number & 0x7F | 0x80]) + _encoded(number >> 7)
