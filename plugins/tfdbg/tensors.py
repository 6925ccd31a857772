"""What a TensorProto holds. No size that it declares is trusted before it is checked."""

import math
import os
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from tensorstep.core.dtypes import dtype_named, holds_floats
from tensorstep.core.mapped import MappedFile
from tensorstep.core.model import UNCHECKED, Array, Stats
from tensorstep.core.statistics import kinds_in
from tensorstep.plugins.tfdbg.tfdbg_pb2 import Shape, TensorProto
from tensorstep.plugins.tfdbg.wire import Refused

UNKNOWN = "unknown"
UNINITIALISED = "it was not initialised"
_REFERENCE = 100  # added to the code of a dtype
_PIECE = 1 << 18  # bytes that are scanned at a time
_MAPPED = 1 << 22  # bytes from which a value is mapped; each map holds a file descriptor
_MOST_REPEATED = 1 << 26  # bytes that a short list may be padded to
_MAX_RANK = 32
_NATIVE = {name: np.dtype(name) for name in ("float32", "float64", "complex64", "complex128")}


class _Type(NamedTuple):
    name: str
    itemsize: int = 0  # 0 if its elements are not numbers
    field: str = ""  # that lists the elements when they are not raw bytes
    listed_as: str = ""


def _integers(name: str, itemsize: int) -> _Type:
    return _Type(name, itemsize, "int_val", f"<i{itemsize}")


_FLOAT8 = ("e5m2", "e4m3fn", "e4m3fnuz", "e4m3b11fnuz", "e5m2fnuz")
_TYPES = {
    1: _Type("float32", 4, "float_val", "<f4"),
    2: _Type("float64", 8, "double_val", "<f8"),
    3: _integers("int32", 4),
    4: _integers("uint8", 1),
    5: _integers("int16", 2),
    6: _integers("int8", 1),
    7: _Type("string", 0, "string_val"),
    8: _Type("complex64", 8, "scomplex_val", "<f4"),
    9: _Type("int64", 8, "int64_val", "<i8"),
    10: _Type("bool", 1, "bool_val", "?"),
    11: _integers("qint8", 1),
    12: _integers("quint8", 1),
    13: _integers("qint32", 4),
    14: _Type("bfloat16", 2, "half_val", "<u2"),
    15: _integers("qint16", 2),
    16: _integers("quint16", 2),
    17: _integers("uint16", 2),
    18: _Type("complex128", 16, "dcomplex_val", "<f8"),
    19: _Type("float16", 2, "half_val", "<u2"),
    20: _Type("resource"),
    21: _Type("variant"),
    22: _Type("uint32", 4, "uint32_val", "<u4"),
    23: _Type("uint64", 8, "uint64_val", "<u8"),
    **{24 + n: _Type(f"float8_{kind}", 1, "float8_val", "u1") for n, kind in enumerate(_FLOAT8)},
    **{29 + n: _integers(name, 1) for n, name in enumerate(("int4", "uint4", "int2", "uint2"))},
    33: _Type("float4_e2m1fn", 1, "float8_val", "u1"),
}


class Reading(NamedTuple):
    """What a dump tells of one tensor. `absent` says why it has no value, if it has none."""

    dtype: str = UNKNOWN
    shape: tuple[int, ...] | None = None
    kinds: int = UNCHECKED
    stats: Stats | None = None
    absent: str = ""
    elements: int | None = None  # how many, where the shape is unknown
    negative: int = -1  # how many finite ones are, where a summary tells


def dtype_name(code: int) -> str:
    kind = _TYPES.get(code - _REFERENCE if code > _REFERENCE else code)
    return kind.name if kind else UNKNOWN


def describe_tensor(tensor: TensorProto) -> Reading:
    """Raises DecodeError if the shape and the data disagree."""
    code, content = tensor.dtype, tensor.tensor_content
    size = len(content) or tensor.content_size
    field = not size and code in _TYPES and _TYPES[code].field
    listed = len(getattr(tensor, field)) if field else 0
    reading = _describe(code, tensor.tensor_shape.SerializeToString(), size, listed)
    if field and not listed and (len(tensor.ListFields()) != 2 or len(UnknownFieldSet(tensor))):
        raise DecodeError("its elements are not where they belong")  # it is not just uninitialised
    if not reading.shape and size and len(UnknownFieldSet(tensor)):
        raise DecodeError("its shape is not where it belongs")
    if content and reading.dtype in _NATIVE:  # at hand, and no slow import is needed
        kinds = kinds_in(np.frombuffer(content, _NATIVE[reading.dtype]))
        return Reading(reading.dtype, reading.shape, kinds)
    return reading


def require_shape(shape: Sequence[int]) -> None:
    if len(shape) > _MAX_RANK:
        raise Refused(f"declares {len(shape)} axes, beyond the limit of {_MAX_RANK}")
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) >> 56:
        raise Refused("declares an impossible shape")


@lru_cache(4096)
def _describe(code: int, packed_shape: bytes, size: int, listed: int) -> Reading:
    parsed = Shape.FromString(packed_shape)
    shape = tuple(dim.size for dim in parsed.dim)
    parsed.DiscardUnknownFields()
    if parsed.unknown_rank or parsed.ByteSize() != len(packed_shape):
        raise DecodeError("its shape holds more than sizes")
    require_shape(shape)
    if (kind := _TYPES.get(code)) is None:
        return Reading(shape=shape, absent=f"its dtype has the unknown code {code}")
    if not kind.field:
        return Reading(kind.name, shape, 0, absent=f"a {kind.name} is opaque")
    count = math.prod(shape)
    if size and size != count * kind.itemsize:
        raise DecodeError("its shape and its size disagree")
    if count and not size:
        if not listed:
            return Reading(kind.name, shape, 0, absent=UNINITIALISED)
        listed, odd = divmod(listed, 1 + kind.name.startswith("complex"))
        if odd or listed > count or (listed < count and not kind.itemsize):
            raise DecodeError("its shape and its elements disagree")
        if (count - listed) * kind.itemsize > _MOST_REPEATED:
            raise Refused("repeats an element beyond the limit of 64 MiB")
    return Reading(kind.name, shape, UNCHECKED if count and holds_floats(kind.name) else 0)


def elements(tensor: TensorProto, path: str = "", *, mapped: bool = False) -> Array:
    """The value of a tensor that has one. `path` is the file in which its content may be left."""
    kind = _TYPES[tensor.dtype]
    shape = tuple(dim.size for dim in tensor.tensor_shape.dim)
    if tensor.content_size:
        return _from_file(tensor, path, mapped).reshape(shape)
    if kind.itemsize and (content := tensor.tensor_content):
        return np.frombuffer(bytearray(content), _dtype_of(tensor)).reshape(shape)
    flat = _from_list(getattr(tensor, kind.field)[:], tensor)
    count = math.prod(shape)
    if len(flat) < count:
        flat = np.concatenate([flat, np.repeat(flat[-1:], count - len(flat))])
    return flat[:count].reshape(shape)


def scan_kinds(tensor: TensorProto, path: str) -> int:
    """Which non-finite values a tensor holds, in bounded memory."""
    if tensor.tensor_content:
        return kinds_in(elements(tensor))
    if not tensor.content_size:  # repeating the last element adds no kind
        return kinds_in(_from_list(getattr(tensor, _TYPES[tensor.dtype].field)[:], tensor))
    dtype, buffer = _dtype_of(tensor), np.empty(_PIECE, np.uint8)
    kinds = 0
    with open(path, "rb", buffering=0) as file:
        file.seek(tensor.content_start)
        for left in range(tensor.content_size, 0, -_PIECE):
            piece = buffer[:left]
            if file.readinto(piece.data) != len(piece):
                raise DecodeError("the file ends early")
            kinds |= kinds_in(piece.view(dtype))
    return kinds


def _dtype_of(tensor: TensorProto) -> np.dtype[Any]:
    return dtype_named(_TYPES[tensor.dtype].name.removeprefix("q"))


def _from_list(listed: Sequence[Any], tensor: TensorProto) -> Array:
    kind = _TYPES[tensor.dtype]
    if not kind.itemsize:
        return np.array(listed, object)  # NumPy's own strings would drop trailing NULs
    wide = np.int64 if kind.field in ("int_val", "half_val") else kind.listed_as
    return np.array(list(listed), wide).astype(kind.listed_as).view(_dtype_of(tensor))


def _from_file(tensor: TensorProto, path: str, mapped: bool) -> Array:
    dtype = _dtype_of(tensor)
    start, size = tensor.content_start, tensor.content_size
    with open(path, "rb") as file:
        if start + size > os.fstat(file.fileno()).st_size:
            raise DecodeError("the file ends early")
        if mapped and size >= _MAPPED:
            data = MappedFile(file.fileno())
            return np.frombuffer(data, dtype, size // dtype.itemsize, start)
        return np.fromfile(file, np.uint8, size, offset=start).view(dtype)
