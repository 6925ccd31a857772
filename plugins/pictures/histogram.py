"""`hist`."""

import math
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from tensorstep.core.document import Document, Text
from tensorstep.core.dtypes import is_inexact
from tensorstep.core.errors import TensorstepError
from tensorstep.core.extensions import Command, Result, View
from tensorstep.core.model import Array
from tensorstep.core.pictures import Bar, Histogram
from tensorstep.core.progress import counting
from tensorstep.core.session import Session
from tensorstep.core.slices import paired_names
from tensorstep.core.statistics import chunks_of, widened
from tensorstep.core.wording import format_figure
from tensorstep.plugins.pictures.subject import Subject, add_subject, as_reals, subject_of

_HELP = """Draw the distribution of a tensor's elements.

A bin holds its lower edge, and the last one its upper edge too. NaN and Inf have their own bars."""
_MOST_BINS = 1000


@dataclass(frozen=True)
class Distribution(Result):
    """`counts` are of the finite elements between `edges`. `by_magnitude` leaves zeros out."""

    tensor: Subject
    edges: list[float]
    counts: list[int]
    by_magnitude: bool

    def document(self, view: View) -> Document:
        stats = self.tensor.stats
        bars = [Bar("-Inf", stats.neg_inf, True)] if stats.neg_inf else []
        bars += [Bar("0", stats.zero)] if stats.zero and self.by_magnitude else []
        bars += map(Bar, self._labels(), self.counts)
        others = (("Inf", stats.pos_inf), ("NaN", stats.nan))
        bars += [Bar(label, count, True) for label, count in others if count]
        heading = Text([*self.tensor.heading(), "By magnitude:" * self.by_magnitude])
        return Document([heading, Histogram(bars, view.width)], f"hist {self.tensor.name}")

    def _labels(self) -> list[str]:
        edges = self.edges
        if not is_inexact(self.tensor.array.dtype) and not self.by_magnitude:
            ends = [(int(low), int(high) - 1) for low, high in pairwise(edges)]
            return [str(low) if low >= high else f"{low} to {high}" for low, high in ends]
        for digits in range(5, 18):  # enough to tell the edges apart; with 3, 1500 is 1.5e+03
            texts = [format_figure(edge, digits) for edge in edges]
            if len(set(texts)) == len(set(edges)):
                break
        widest = max(map(len, texts), default=0)
        return [
            low if low == high else f"{low} to {high:>{widest}}" for low, high in pairwise(texts)
        ]


def _hist(session: Session, args: Namespace) -> Distribution:
    if not 1 <= args.bins <= _MOST_BINS:
        raise TensorstepError(f"-b takes 1 to {_MOST_BINS} bins")
    subject = subject_of(session, args)
    low, high = subject.stats.min, subject.stats.max
    if args.log:
        ends = [(float(p.min()), float(p.max())) for p in _finite(subject.array, True) if len(p)]
        low, high = (min(a for a, _ in ends), max(b for _, b in ends)) if ends else (None, None)
    if low is None or high is None:
        return Distribution(subject, [], [], args.log)
    if args.log:
        edges = _decades(low, high, args.bins)
    elif is_inexact(subject.array.dtype):
        edges = _round_edges(low, high, args.bins)
    else:
        step = -(-(int(high) + 1 - int(low)) // args.bins)
        edges = [*range(int(low), int(high) + 1 + step, step)]
    inner, counts = np.array(edges[1:-1], np.float64), np.zeros(len(edges) - 1, np.int64)
    for part in _finite(subject.array, args.log):
        part.sort()
        below = np.searchsorted(part, _rounded_up(inner, part.dtype))
        counts += np.diff(below, prepend=0, append=len(part))
    return Distribution(subject, edges, counts.tolist(), args.log)


def _finite(array: Array, by_magnitude: bool) -> Iterator[Array]:
    for chunk in counting(chunks_of(array), "pieces"):
        part = widened(chunk)
        part = part if part.dtype == np.float32 else as_reals(part)  # which sorts half as fast
        finite = np.isfinite(part)
        part = part.copy() if finite.all() else part[finite]
        yield np.abs(part[part != 0]) if by_magnitude else part


def _rounded_up(edges: Array, dtype: np.dtype[Any]) -> Array:
    """The same numbers of this dtype lie below these as below the edges."""
    with np.errstate(all="ignore"):
        near = edges.astype(dtype)
        return np.where(near < edges, np.nextafter(near, np.inf), near)


def _round_edges(low: float, high: float, bins: int) -> list[float]:
    """At most `bins` bins, with round edges where floats allow."""
    least = high / bins - low / bins
    if 1e-300 < least < 1e300 and least > max(-low, high) * 1e-12:
        unit = 10.0 ** math.floor(math.log10(least))
        for step in (factor * unit for factor in (1, 2, 2.5, 5, 10, 20)):
            numbers = range(math.floor(low / step), math.ceil(high / step) + 1)
            edges = [float(f"{number * step:.14g}") for number in numbers]
            if len(edges) <= bins + 1 and edges[0] <= low and high <= edges[-1]:
                return edges
    inner = {low * (1 - share) + high * share for share in np.linspace(0, 1, bins + 1).tolist()}
    return [low, *sorted(edge for edge in inner if low < edge < high), high]


def _decades(low: float, high: float, bins: int) -> list[float]:
    first, last = math.floor(math.log10(low)), math.floor(math.log10(high)) + 1
    step = -(-(last - first) // bins)
    return [float(f"1e{power}") for power in range(first, last + step, step)]


def _arguments(parser: ArgumentParser) -> None:
    add_subject(parser)
    parser.add_argument("-b", "--bins", type=int, default=16, metavar="N", help="at most so many")
    parser.add_argument("-l", "--log", action="store_true", help="by magnitude, in powers of ten")


HIST = Command("hist", _hist, _HELP, (), _arguments, paired_names)
