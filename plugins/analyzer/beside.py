"""A tensor beside its partner in another trace, for `pt`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tensorstep.core.document import Block, Lazy, Line, Span, Style, Table, Text
from tensorstep.core.elements import is_numeric
from tensorstep.core.errors import TensorstepError, describe
from tensorstep.core.model import Array, Frame, Stats
from tensorstep.core.slices import sliced
from tensorstep.core.spans import non_finite_counts, tensor_span
from tensorstep.core.statistics import pieces_of, statistics
from tensorstep.core.trace.pairing import Pairing, shown_name
from tensorstep.core.trace.trace import TraceTensor
from tensorstep.core.wording import counted, format_figure, format_index, format_type

_LISTED_WHOLE = 32  # elements
_FURTHEST = 8  # elements that are listed of a larger tensor
_STATS = ("", "Type", "Min", "Max", "Mean", "Std", "Non-finite")
_ELEMENTS = ("Index", "A", "B", "A - B")


class Twins(NamedTuple):
    """An element, and the one that stands for it in the other trace."""

    at: tuple[int, ...]
    a: Any
    b: Any


@dataclass(frozen=True)
class Difference:
    """NaN equals NaN. The figures are over the elements that are finite in both.

    `relative` is the norm of the difference over the larger of theirs. `furthest` are the elements
    that differ most: first of all those that are `non_finite` on one side or in different ways.
    """

    size: int
    unequal: int
    non_finite: int
    largest: float
    relative: float
    furthest: list[Twins]

    def line(self) -> Line:
        if not self.unequal:
            return Span("Every element is equal.", Style.STRONG)
        line: list[str | Span] = [
            Span(f"Unequal: {self.unequal:,} of {counted(self.size, 'element')}", Style.STRONG)
        ]
        if self.non_finite:
            line += [", ", Span(f"{self.non_finite:,} by a NaN or Inf", Style.ALARM)]
        if self.largest:
            largest, relative = (format_figure(x, 3) for x in (self.largest, self.relative))
            line.append(f"; by up to {largest}, and by {relative} of their size")
        return line


@dataclass(frozen=True)
class Partner:
    """`stats` are of the same slice. Without a `difference`, `missing` tells why."""

    name: str
    op: str
    step: int
    execution: int
    frame: Frame | None
    dtype: str
    shape: tuple[int, ...] | None
    stats: Stats
    difference: Difference | None = None
    missing: str | None = None
    every: Sequence[Twins] = field(default=(), repr=False)  # where all are to be listed

    def blocks(self, form: str, stats: Stats) -> list[Block]:
        """`form` and `stats` are those of the tensor in A."""
        where = f" at {self.frame.file}:{self.frame.line}" if self.frame else ""
        origin: Line = [
            "Partner ",
            tensor_span(self.name, self.execution),
            f"  {self.op}{where}, step {self.step}",
            f", execution {self.execution}" * (self.execution != self.step),
        ]
        rows = [
            _stats_cells("A", form, stats),
            _stats_cells("B", format_type(self.dtype, self.shape), self.stats),
        ]
        blocks: list[Block] = [Text([origin, ""]), Table(_STATS, rows, _STATS[2:-1])]
        if self.difference is None:
            return [*blocks, Text([Span(f"Elements are not compared: {self.missing}")])]
        blocks.append(Text(["", self.difference.line()]))
        if listed := self.every or self.difference.furthest:
            blocks.append(Text([] if self.every else ["Those that differ most:"]))
            blocks.append(Table(_ELEMENTS, Lazy(_element_cells, listed), _ELEMENTS[1:]))
        return blocks


def partner_of(
    pairing: Pairing, tensor: TraceTensor, slices: str, array: Array | None, *, whole: bool
) -> Partner | None:
    """`array` is that slice of the tensor, if it has a value."""
    if (other := pairing.partner(tensor)) is None:
        return None
    place = (shown_name(other, pairing), other.op, other.step, other.execution, other.site.frame)
    partner = Partner(*place, other.dtype, other.shape, Stats())
    try:
        partner = replace(partner, stats=Stats() if slices else other.stats)
        if array is None:
            return replace(partner, missing=f"{tensor.name} has no value")
        twin = sliced(pairing.partner_value(tensor), slices)
    except TensorstepError as error:  # the tensor itself can still be shown
        return replace(partner, missing=describe(error))
    return replace(
        partner,
        stats=statistics(twin) if slices else partner.stats,
        difference=difference_of(array, twin),
        every=_all_twins(array, twin) if whole or array.size <= _LISTED_WHOLE else (),
    )


def difference_of(a: Array, b: Array) -> Difference:
    """Of two arrays of one shape, a piece at a time."""
    unequal = non_finite = 0
    largest, apart, norms = 0.0, 0.0, [0.0, 0.0]
    furthest: list[tuple[float, tuple[int, ...]]] = []
    for origin, (one, other) in pieces_of(a, b):
        differs, gaps, sizes = _gaps(one.reshape(-1), other.reshape(-1))
        norms = [*map(math.hypot, norms, sizes)]
        if not len(places := np.flatnonzero(differs)):
            continue
        gaps = gaps[places]
        finite = gaps[np.isfinite(gaps)]
        unequal, non_finite = unequal + len(gaps), non_finite + len(gaps) - len(finite)
        largest, apart = max(largest, finite.max(initial=0)), math.hypot(apart, _norm(finite))
        least = furthest[-1][0] if len(furthest) == _FURTHEST else -1
        further = np.flatnonzero(gaps > least)
        for at in further[np.argsort(-gaps[further], kind="stable")[:_FURTHEST]].tolist():
            index = origin + np.array(np.unravel_index(places[at], one.shape), int)
            furthest.append((gaps[at], tuple(index.tolist())))
        furthest = sorted(furthest, key=lambda found: -found[0])[:_FURTHEST]
    relative = apart / max(norms) if apart else 0.0
    twins = [Twins(index, a[index], b[index]) for _, index in furthest]
    return Difference(a.size, unequal, non_finite, float(largest), relative, twins)


def _gaps(a: Array, b: Array) -> tuple[Array, Array, tuple[float, float]]:
    """Which elements differ, by how much, and the two norms where both are finite."""
    if not (is_numeric(a.dtype) and is_numeric(b.dtype)):
        return a.astype(object) != b.astype(object), np.zeros(len(a)), (0, 0)
    with np.errstate(all="ignore"):
        wide = np.complex128 if "c" in (a.dtype.kind, b.dtype.kind) else np.float64
        x = a.astype(wide)
        if a.dtype == b.dtype and np.array_equal(a, b) and math.isfinite(norm := _norm(x)):
            return np.zeros(0, bool), np.zeros(0), (norm, norm)
        y = b.astype(wide)
        gaps, differs = np.minimum(np.abs(x - y), np.finfo(np.float64).max), x != y
        if a.dtype.kind in "iu" and b.dtype.kind in "iu":  # float64 rounds the large ones
            large = np.flatnonzero(np.abs(x) >= 2**53)
            gaps[large] = np.abs(a[large].astype(object) - b[large].astype(object))
            differs = gaps > 0
        if not (finite := np.isfinite(x) & np.isfinite(y)).all():
            gaps[~finite] = np.inf
            differs &= ~(np.isnan(x) & np.isnan(y))
            x, y = x[finite], y[finite]
        return differs, gaps, (_norm(x), _norm(y))


def _norm(numbers: Array) -> float:
    """Scaled, where the squares would overflow or vanish."""
    numbers = np.abs(numbers) if numbers.dtype.kind == "c" else numbers
    with np.errstate(all="ignore"):
        if 1e-200 < (square := np.einsum("i,i->", numbers, numbers)) < math.inf:
            return math.sqrt(square)
        if not 0 < (scale := float(np.abs(numbers).max(initial=0))) < math.inf:
            return scale
        return scale * _norm(numbers / scale)


def _all_twins(a: Array, b: Array) -> Sequence[Twins]:
    def twins_at(number: int) -> Twins:
        index = tuple(map(int, np.unravel_index(number, a.shape)))
        return Twins(index, a[index], b[index])

    return Lazy(twins_at, range(a.size))


def _stats_cells(side: str, form: str, stats: Stats) -> list[str | Span]:
    figures = (format_figure(figure, 6) for figure in stats[4:])
    return [Span(side, Style.STRONG), form, *figures, Span(non_finite_counts(stats), Style.ALARM)]


def _element_cells(twins: Twins) -> list[str | Span]:
    a, b = (np.asarray(element).item() for element in (twins.a, twins.b))
    gap = ""
    if isinstance(a, int | float | complex) and isinstance(b, int | float | complex):
        gap = "" if a == b or (a != a and b != b) else f"{a - b:.3g}"
    return [Span(format_index(twins.at), Style.FAINT), str(twins.a), str(twins.b), gap]
