"""Vectors that describe a tensor, read as facts about that tensor."""

import math
import struct
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache

from google.protobuf.message import DecodeError

from tensorstep.core.dtypes import holds_floats
from tensorstep.core.model import NAN, NON_FINITE, UNCHECKED, Stats
from tensorstep.plugins.tfdbg.tensors import (
    UNINITIALISED,
    UNKNOWN,
    Reading,
    dtype_name,
    require_shape,
)
from tensorstep.plugins.tfdbg.tfdbg_pb2 import TensorProto

_SUMMARISED = "the dump holds only a summary of it"
_SHAPE_DIMS = 6
_VECTOR_CODES = {2: "d", 9: "q"}  # float64 and int64, as struct calls them


class Mode(IntEnum):
    """Debugger V2's tensor_debug_mode."""

    NO_TENSOR = 1
    CURT_HEALTH = 2
    CONCISE_HEALTH = 3
    FULL_HEALTH = 4
    SHAPE = 5
    FULL_TENSOR = 7


def is_identity(debug_op: str) -> bool:
    """Whether this debug op dumps the tensor itself."""
    return debug_op.startswith("DebugIdentity")


def vector_in(tensor: TensorProto) -> Sequence[float]:
    """The numbers in a summary; none if the tensor is not one."""
    if code := _VECTOR_CODES.get(tensor.dtype):
        content = tensor.tensor_content
        if content and not len(content) % 8:
            return struct.unpack(f"<{len(content) // 8}{code}", content)
    return tensor.double_val[:] or tensor.int64_val[:]


def read_summary(debug_op: str, vector: Sequence[float]) -> Reading:
    """What the output of one of version 1's debug ops tells."""
    match debug_op, vector:
        case "DebugNanCount", [nan]:
            stats = Stats(nan=_counts([nan])[0])
            return Reading(kinds=UNCHECKED | NAN * bool(nan), stats=stats, absent=_SUMMARISED)
        case "DebugNumericSummary", _ if len(vector) >= 14:
            initialised, _, nan, neg_inf, negative, zero, _, pos_inf = _counts(vector[:8])
            code, _, *dims = _counts(vector[12:])
            require_shape(dims)
            if not initialised:
                return Reading(dtype_name(code), tuple(dims), 0, absent=UNINITIALISED)
            stats = Stats(nan, neg_inf, pos_inf, zero)
            low, high, mean, variance = vector[8:12]
            if low <= high:  # with no finite element, they are +inf and -inf
                stats = stats._replace(min=low, max=high, mean=mean, std=math.sqrt(abs(variance)))
            return _counted(stats, dtype_name(code), tuple(dims), negative=negative)
    return Reading(absent=f"the dump holds only what {debug_op} made of it")


def read_health(mode: int, vector: Sequence[float]) -> Reading:
    """What a vector of Debugger V2 tells."""
    if mode == Mode.FULL_HEALTH and len(vector) == 11:
        return _read_counts(mode, *vector[2:10])  # not the ids; the positive ones are the rest
    return _read_counts(mode, *vector[1:])


@lru_cache(1 << 14)
def _read_counts(mode: int, *numbers: float) -> Reading:
    match mode, _counts(numbers):
        case Mode.CURT_HEALTH, [0]:
            return Reading(kinds=0, stats=Stats(0, 0, 0), absent=_SUMMARISED)
        case Mode.CURT_HEALTH, [_]:  # at least one of the kinds, but not which
            return Reading(kinds=NON_FINITE | UNCHECKED, absent=_SUMMARISED)
        case Mode.CONCISE_HEALTH, [size, neg_inf, pos_inf, nan]:
            return _counted(Stats(nan, neg_inf, pos_inf), size=size)
        case Mode.FULL_HEALTH, [code, rank, size, neg_inf, pos_inf, nan, negative, zero]:
            stats = Stats(nan, neg_inf, pos_inf, zero)
            return _counted(stats, dtype_name(code), _shape(rank, size), size, negative)
        case Mode.SHAPE, [code, rank, size, *dims] if len(dims) == _SHAPE_DIMS:
            dtype = dtype_name(code)
            kinds = UNCHECKED if size and holds_floats(dtype) else 0
            shape = _shape(rank, size, dims[:rank])
            return Reading(
                dtype, shape, kinds, absent="the dump holds only its shape", elements=size
            )
    raise DecodeError(f"its vector does not fit mode {mode}")


def _counted(
    stats: Stats,
    dtype: str = UNKNOWN,
    shape: tuple[int, ...] | None = None,
    size: int | None = None,
    negative: int = -1,
) -> Reading:
    return Reading(dtype, shape, stats.kinds, stats, _SUMMARISED, size, negative)


def _counts(numbers: Sequence[float]) -> list[int]:
    if numbers and not (min(numbers) >= 0 and sum(numbers) < 1 << 62):
        raise DecodeError("a count is impossible")
    return list(map(int, numbers))


def _shape(rank: int, size: int, last: Sequence[int] = ()) -> tuple[int, ...] | None:
    """The shape, if its rank, its size and its last dimensions leave no doubt."""
    missing, known = rank - len(last), math.prod(last)
    if not missing:
        return tuple(last)
    if known and (missing == 1 or (size == known and missing < 64)):
        return (size // known, *[1] * (missing - 1), *last)
    return None
