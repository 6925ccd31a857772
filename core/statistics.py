"""Statistics of an array: right for every dtype, and without a floating-point warning."""

import math
from collections.abc import Iterator

import numpy as np

from tensorstep.core.dtypes import is_inexact
from tensorstep.core.mapped import release
from tensorstep.core.model import NAN, NEG_INF, POS_INF, Array, Stats

_CHUNK = 1 << 17  # elements; several passes over a chunk stay in the cache
_HELD = _CHUNK << 5  # elements of a mapped file that stay in memory during a pass
_PIECE = _CHUNK << 2  # elements
_BLAS = (np.dtype(np.float32), np.dtype(np.float64))
_SMALL = 1024  # elements that are quicker to copy than to walk


def kinds_in(array: Array) -> int:
    """Which of NAN, POS_INF and NEG_INF the array holds."""
    if array.dtype in _BLAS:
        # A finite sum of squares proves every element finite, in one pass.
        flags = array.flags
        if flags.aligned and (flags.forc or array.size <= _SMALL):
            flat = array if flags.c_contiguous else array.ravel("K")
            if math.isfinite(np.vdot(flat, flat)):
                return 0
    elif not is_inexact(array.dtype):
        return 0
    kinds = 0
    with np.errstate(all="ignore"):
        for chunk in chunks_of(array):
            chunk = _real_parts(widened(chunk))
            low, high = chunk.min(), chunk.max()
            if low != low:
                kinds |= NAN
                low, high = np.fmin.reduce(chunk), np.fmax.reduce(chunk)
            kinds |= NEG_INF * bool(low == -np.inf) | POS_INF * bool(high == np.inf)
    return kinds


def elements_of(array: Array, kinds: int) -> Array:
    """True where the array holds a value of one of these kinds."""
    array = widened(array)
    if array.dtype.kind == "c":
        return np.asarray(elements_of(array.real, kinds) | elements_of(array.imag, kinds))
    found = np.isnan(array) if kinds & NAN else np.zeros(array.shape, bool)
    for kind, value in ((POS_INF, np.inf), (NEG_INF, -np.inf)):
        if kinds & kind:
            found |= array == value
    return np.asarray(found)


def statistics(array: Array) -> Stats:
    """Counts and moments. Complex values are summarised by magnitude; text has no moments."""
    if array.dtype.kind in "OSUTMm" or array.dtype.names:
        return Stats(0, 0, 0)
    with np.errstate(all="ignore"):
        parts = [_summarise(widened(chunk)) for chunk in chunks_of(array)]
    if len(parts) == 1:
        return parts[0][1]
    return _merge(parts)


def chunks_of(array: Array) -> Iterator[Array]:
    """The elements in memory order, as one-dimensional pieces."""
    if array.ndim > 1 and not array.flags.c_contiguous:
        array = array.transpose(np.argsort(array.strides)[::-1])
    if array.flags.c_contiguous or array.size <= _CHUNK:
        flat = array.reshape(-1)
        for start in range(0, flat.size, _CHUNK):
            chunk = flat[start : start + _CHUNK]
            yield chunk if chunk.flags.aligned else chunk.copy()  # or each pass would copy it
            if start % _HELD == _HELD - _CHUNK:
                release(flat)
        return
    rows = max(1, _CHUNK * len(array) // array.size)
    for start in range(0, len(array), rows):
        yield from chunks_of(array[start] if rows == 1 else array[start : start + rows])
        release(array)


def pieces_of(*arrays: Array) -> Iterator[tuple[Array, list[Array]]]:
    """The same blocks of arrays of one shape, in index order, each with its first index."""

    def split(parts: list[Array], origin: Array, axis: int) -> Iterator[tuple[Array, list[Array]]]:
        if (size := parts[0].size) <= _PIECE:
            yield origin, parts
            for part in parts:
                release(part)
            return
        length = max(1, _PIECE * parts[0].shape[axis] // size)
        for start in range(0, parts[0].shape[axis], length):
            moved, index = origin.copy(), (*[slice(None)] * axis, slice(start, start + length))
            moved[axis] = start
            yield from split([part[index] for part in parts], moved, axis + 1)

    return split(list(arrays), np.zeros(arrays[0].ndim, int), 0)


def widened(array: Array) -> Array:
    """Narrow floats as float32, which holds them exactly and has fast loops."""
    if array.dtype.itemsize < 4 and is_inexact(array.dtype):
        return array.astype(np.float32)
    return array


def _real_parts(chunk: Array) -> Array:
    return np.concatenate([chunk.real, chunk.imag]) if chunk.dtype.kind == "c" else chunk


def _summarise(chunk: Array) -> tuple[int, Stats]:
    """The number of finite elements in a chunk, and its statistics."""
    if chunk.dtype.kind == "b":
        true = int(np.count_nonzero(chunk))
        share = true / chunk.size
        figures = (float(share == 1), float(share > 0), share, math.sqrt(share * (1 - share)))
        return chunk.size, Stats(0, 0, 0, chunk.size - true, *figures)
    if chunk.dtype.kind == "c":
        negative = (chunk.real == -np.inf) | (chunk.imag == -np.inf)
        size = np.minimum(np.abs(chunk.astype(np.complex128)), np.finfo(np.float64).max)
        size[np.isinf(chunk)] = np.inf
        chunk = np.where(np.isnan(chunk), np.nan, np.where(negative, -np.inf, size))
    elif chunk.dtype.kind != "f":
        chunk = chunk.astype(np.float64)
    low, high = float(np.minimum.reduce(chunk)), float(np.maximum.reduce(chunk))
    nan = neg_inf = pos_inf = 0
    if not math.isfinite(low) or not math.isfinite(high):
        nan = int(np.count_nonzero(np.isnan(chunk))) if low != low else 0
        neg_inf = int(np.count_nonzero(chunk == -np.inf))
        total, chunk = chunk.size, chunk.compress(np.isfinite(chunk))
        pos_inf = total - chunk.size - nan - neg_inf
        if not chunk.size:
            return 0, Stats(nan, neg_inf, pos_inf, 0)
        low, high = float(chunk.min()), float(chunk.max())
    zero = int(np.count_nonzero(chunk == 0)) if low <= 0 <= high else 0
    mean, std = (low, 0.0) if low == high else _moments(chunk, max(-low, high))
    return chunk.size, Stats(nan, neg_inf, pos_inf, zero, low, high, mean, std)


def _moments(chunk: Array, largest: float) -> tuple[float, float]:
    if chunk.dtype == np.float32 and 1e-15 < largest < 1e15:
        shift = np.float32(0)
        for _ in range(2):  # far from 0 the subtraction below loses digits: centre, and try again
            centred = chunk - shift if shift else chunk
            mean = float(np.einsum("i->", centred)) / chunk.size
            square = float(centred.dot(centred)) / chunk.size
            if mean * mean < 0.8 * square and square > 1e-33:
                return float(shift) + mean, math.sqrt(square - mean * mean)
            shift = np.float32(mean)
    # A power of two scales exactly, and keeps the squares in range.
    scale = math.ldexp(1.0, math.frexp(largest)[1] - 1)
    wide = np.divide(chunk, scale, dtype=np.float64)
    mean = float(wide.sum()) / wide.size
    wide -= mean
    square = float(np.einsum("i,i->", wide, wide))  # BLAS would start threads, which then spin
    return mean * scale, math.sqrt(square / wide.size) * scale


def _merge(parts: list[tuple[int, Stats]]) -> Stats:
    nan, neg_inf, pos_inf, zero = (sum(part[i] or 0 for _, part in parts) for i in range(4))
    finite = [(count, *(x or 0.0 for x in part[4:])) for count, part in parts if count]
    if not finite:
        return Stats(int(nan), int(neg_inf), int(pos_inf), 0)
    counts, lows, highs, means, stds = zip(*finite, strict=True)
    low, high, total = min(lows), max(highs), sum(counts)
    mean, std = low, 0.0
    if low != high:
        scale = math.ldexp(1.0, math.frexp(max(-low, high))[1] - 1)
        mean = sum(n * (m / scale) for n, m in zip(counts, means, strict=True)) / total
        spread = sum(
            n * ((s / scale) ** 2 + (m / scale - mean) ** 2)
            for n, m, s in zip(counts, means, stds, strict=True)
        )
        mean, std = mean * scale, math.sqrt(spread / total) * scale
    return Stats(int(nan), int(neg_inf), int(pos_inf), int(zero), low, high, mean, std)
