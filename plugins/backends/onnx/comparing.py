"""How an output of the nodes differs from that of the plain run."""

from collections.abc import Iterable
from itertools import zip_longest
from typing import Any

import numpy as np

from tensorstep.core.dtypes import is_inexact, name_of
from tensorstep.core.model import Array, name_kinds
from tensorstep.core.statistics import kinds_in, widened
from tensorstep.core.wording import format_figure, format_index
from tensorstep.plugins.backends.onnx.values import arrays_in

# Fused nodes round in another order. These are shares of the output's largest element.
_ROUNDING = {"float64": 1e-6, "float32": 1e-3, "float16": 2e-2}
_COARSE_ROUNDING = 1e-1


def difference(ours: Any, plain: Any, weights: Iterable[Array]) -> str | None:
    """A phrase, or None if they are the same but for rounding in these weights' dtypes."""
    least = max((_rounding(array) for array in weights if is_inexact(array.dtype)), default=0)
    for one, other in zip_longest(arrays_in(ours), arrays_in(plain)):
        if one is None or other is None:
            return "has other members"
        if found := _of_arrays(one, other, least):
            return found
    return None


def _of_arrays(ours: Array, plain: Array, least: float) -> str | None:
    if ours.shape != plain.shape:
        return f"has shape {format_index(ours.shape)} for {format_index(plain.shape)}"
    if not is_inexact(plain.dtype):
        unequal = np.count_nonzero(ours != plain)
        return f"differs in {unequal:,} of {plain.size:,} elements" if unequal else None
    share = max(_rounding(plain), least)
    ours, plain = widened(ours), widened(plain)
    if (kinds := kinds_in(ours)) != (plain_kinds := kinds_in(plain)):
        return f"holds {_name(kinds)} for {_name(plain_kinds)}"
    if kinds:
        finite = np.isfinite(plain)
        if not np.array_equal(np.isfinite(ours), finite):
            return f"holds {_name(kinds)} in other places"
        ours, plain = ours[finite], plain[finite]
    with np.errstate(all="ignore"):
        gap = float(np.abs(ours - plain).max(initial=0))
    is_rounding = gap <= share * float(np.abs(plain).max(initial=1e-3))
    return None if is_rounding else f"differs by up to {format_figure(gap, 3)}"


def _rounding(array: Array) -> float:
    return _ROUNDING.get(name_of(array.dtype), _COARSE_ROUNDING)


def _name(kinds: int) -> str:
    return name_kinds(kinds) or "finite values"
