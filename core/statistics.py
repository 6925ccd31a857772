"""Statistics of an array: right for every dtype, and without a floating-point warning."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorstep.core.dtypes import is_inexact
from tensorstep.core.mapped import release
from tensorstep.core.model import NAN, NEG_INF, POS_INF, Array, Stats

_CHUNK = 1 << 17  # elements; several passes over a chunk stay in the cache
_HELD = _CHUNK << 5  # elements of a mapped file that stay in memory during a pass
_PIECE = _CHUNK << 2  # elements
_BLAS = (np.dtype(np.float32), np.dtype(np.float64))
_SMALL = 1024  # elements that are quicker to copy than to walk

_Part = tuple[Any, ...]  # the number of a chunk's finite elements, and the fields of its Stats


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
    return Stats(*(parts[0] if len(parts) == 1 else _merge(parts))[1:])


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


def _summarise(chunk: Array) -> _Part:
    squares = math.nan
    if chunk.dtype == np.float32:
        squares = float(chunk.dot(chunk))  # first, as no other pass fills the cache as quickly
    elif chunk.dtype.kind == "b":
        true = int(np.count_nonzero(chunk))
        share = true / chunk.size
        figures = (float(share == 1), float(share > 0), share, math.sqrt(share * (1 - share)))
        return chunk.size, 0, 0, 0, chunk.size - true, *figures
    elif chunk.dtype.kind == "c":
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
            return 0, nan, neg_inf, pos_inf, 0, None, None, None, None
        low, high = float(chunk.min()), float(chunk.max())
    zero = int(np.count_nonzero(chunk == 0)) if low <= 0 <= high else 0
    mean, std = (low, 0.0) if low == high else _moments(chunk, max(-low, high), squares)
    return chunk.size, nan, neg_inf, pos_inf, zero, low, high, mean, std


def _moments(chunk: Array, largest: float, squares: float) -> tuple[float, float]:
    """`squares` is the sum of them, if it is finite."""
    if chunk.dtype == np.float32 and 1e-15 < largest < 1e15:
        shift = np.float32(0)
        for _ in range(2):  # far from 0 the subtraction below loses digits: centre, and try again
            centred = chunk - shift if shift else chunk
            mean = float(np.einsum("i->", centred)) / chunk.size
            if shift or not math.isfinite(squares):
                squares = float(centred.dot(centred))
            square = squares / chunk.size
            if mean * mean < 0.8 * square and square > 1e-33:
                return float(shift) + mean, math.sqrt(square - mean * mean)
            shift = np.float32(mean)
    scale = _scale_of(largest)
    wide = np.divide(chunk, scale, dtype=np.float64)
    mean = float(wide.sum()) / wide.size
    wide -= mean
    square = float(np.einsum("i,i->", wide, wide))  # BLAS would start threads, which then spin
    return mean * scale, math.sqrt(square / wide.size) * scale


def _merge(parts: list[_Part]) -> _Part:
    if not parts:
        return 0, 0, 0, 0, 0
    total, *counts = map(sum, list(zip(*parts, strict=True))[:5])
    if not (finite := [part for part in parts if part[0]]):
        return 0, *counts
    sizes, *_, lows, highs, means, stds = zip(*finite, strict=True)
    low, high = min(lows), max(highs)
    if low == high:
        return total, *counts, low, high, low, 0.0
    scale = _scale_of(max(-low, high))
    mean = spread = 0.0
    for size, own in zip(sizes, means, strict=True):
        mean += size * (own / scale)
    mean /= total
    for size, own, std in zip(sizes, means, stds, strict=True):
        spread += size * ((std / scale) ** 2 + (own / scale - mean) ** 2)
    return total, *counts, low, high, mean * scale, math.sqrt(spread / total) * scale


def _scale_of(largest: float) -> float:
    """A power of two scales exactly, and keeps the squares in range."""
    return math.ldexp(1.0, math.frexp(largest)[1] - 1)
