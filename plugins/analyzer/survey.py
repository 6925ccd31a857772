"""Counts and locates elements, a piece at a time, so that a huge tensor needs little memory."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from tensorstep.core.elements import is_numeric
from tensorstep.core.errors import TensorstepError
from tensorstep.core.model import Array, Stats
from tensorstep.core.statistics import chunks_of, pieces_of, widened
from tensorstep.core.trace.trace import TraceTensor
from tensorstep.core.wording import format_index

_NAMED = 4  # elements whose indices are given
_PAIR = re.compile(r"[\[(]([^\[\](),]+),([^\[\](),]+)[\])]")


@dataclass(frozen=True)
class Whereabouts:
    """Some elements of an array: the `first` of them, and each axis's range that holds them all."""

    what: str
    count: int
    first: list[tuple[int, ...]]
    bounds: list[tuple[int, int]]

    def describe(self, shape: tuple[int, ...]) -> str:
        size = int(np.prod(shape))
        text = f"{self.what}: {self.count:,} of {size:,}"
        if not 0 < self.count < size:
            return text
        indices = ", ".join(map(format_index, self.first))
        if self.count == len(self.first):
            return f"{text}, at {indices}"
        axes = [
            ":" if end - start == length else start if end - start == 1 else f"{start}:{end}"
            for (start, end), length in zip(self.bounds, shape, strict=True)
        ]
        within = f", all within {format_index(axes)}" if set(axes) != {":"} else ""
        return f"{text}{within}, first at {indices}"


@dataclass(frozen=True)
class NumericSummary:
    """Counts by kind of element, and figures over the finite ones. What is unknown is None."""

    nan: int | None
    neg_inf: int | None
    negative: int | None
    zero: int | None
    positive: int | None
    pos_inf: int | None
    total: int | None
    min: float | None
    max: float | None
    mean: float | None
    std: float | None


def locate(what: str, array: Array, test: Callable[[Array], Array]) -> Whereabouts:
    """Where the elements are for which `test` is true."""
    count = 0
    first: list[tuple[int, ...]] = []
    starts, ends = np.array(array.shape, int), np.zeros(array.ndim, int)
    for origin, (piece,) in pieces_of(array):
        mask = test(piece)
        if not (found := int(np.count_nonzero(mask))):
            continue
        count += found
        if len(first) < _NAMED:
            first += map(tuple, (np.argwhere(mask)[: _NAMED - len(first)] + origin).tolist())
        for axis in range(array.ndim):
            if starts[axis] <= origin[axis] and origin[axis] + piece.shape[axis] <= ends[axis]:
                continue
            others = tuple(other for other in range(array.ndim) if other != axis)
            hit = np.asarray(mask.any(axis=others))
            starts[axis] = min(starts[axis], origin[axis] + hit.argmax())
            ends[axis] = max(ends[axis], origin[axis] + len(hit) - hit[::-1].argmax())
    bounds = list(zip(starts.tolist(), ends.tolist(), strict=True)) if count else []
    return Whereabouts(what, count, first, bounds)


def read_ranges(text: str) -> list[tuple[float, float]]:
    """The ranges in `lo,hi`, `[lo,hi]` or `[[lo,hi], [lo,hi]]`."""
    pairs = "".join(text.split())
    pairs = pairs if pairs.startswith(("[", "(")) else f"[{pairs}]"
    with suppress(ValueError):
        ranges = [(float(low), float(high)) for low, high in _PAIR.findall(pairs)]
        if re.fullmatch(r"#(,#)*|[\[(]#(,#)*,?[\])]", _PAIR.sub("#", pairs)) and ranges:
            for low, high in ranges:
                if low > high or math.isnan(low) or math.isnan(high):
                    raise TensorstepError(f"nothing lies in the range from {low:g} to {high:g}")
            return ranges
    raise TensorstepError(f"cannot read the ranges {text!r}; write LOW,HIGH or [[-inf,-1],[1,inf]]")


def numeric_summary(stats: Stats, tensor: TraceTensor, array: Array | None) -> NumericSummary:
    """`array` is the tensor's value or a slice of it, and `stats` are of the same elements."""
    size, negative, positive = tensor.size if array is None else array.size, None, None
    if array is None and (counted := int(tensor.trace.columns["negative"][tensor.row])) >= 0:
        negative = counted
    elif array is not None and is_numeric(array.dtype) and array.dtype.kind != "c":
        below = sum(int(np.count_nonzero(widened(chunk) < 0)) for chunk in chunks_of(array))
        negative = below - (stats.neg_inf or 0)
    if negative is not None and size is not None:
        positive = size - negative - sum(count or 0 for count in stats[:4])
    counts = (stats.nan, stats.neg_inf, negative, stats.zero, positive, stats.pos_inf, size)
    return NumericSummary(*counts, stats.min, stats.max, stats.mean, stats.std)
