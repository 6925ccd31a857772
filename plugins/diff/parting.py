"""Finds the two ops at which the runs part.

A tensor without a partner is no finding by itself: the other run may have fused it away. It is
one if nothing after it agrees, and the other run is in the same state after the same operands.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from tensorstep.core.model import Array, Role
from tensorstep.plugins.diff import fingerprints
from tensorstep.plugins.diff.judging import Judge
from tensorstep.plugins.diff.matching import BEYOND_CHANCE, NEAR, Evidence, Matcher
from tensorstep.plugins.diff.side import FEW

_MOST_SUSPECTS = 60  # of each run, that are tried against each other
_MOST_ANCESTORS = 400
_FOR_PRINTING = {"abs", "absolute", "round", "around"}


class Parting(NamedTuple):
    """A row of each run."""

    a: int
    b: int


def find_parting(matcher: Matcher, a: Judge, b: Judge) -> Parting | None:
    ours, theirs = _Suspects(a, b), _Suspects(b, a)
    found = _first_alike(ours, theirs) or _first_faulty(ours, theirs)
    if found is None:
        found = _goes_on(ours, theirs) or _swapped(_goes_on(theirs, ours))
    found = found or _drops_out(a, b) or _swapped(_drops_out(b, a))
    return found or _shuffled_result(matcher, ours, theirs)


def _swapped(parting: Parting | None) -> Parting | None:
    return parting and Parting(parting.b, parting.a)


class _Suspects:
    """What one run has to show for a parting."""

    def __init__(self, judge: Judge, other: Judge) -> None:
        self.judge, self.side, self.links, self._other = judge, judge.side, judge.links, other
        self.ends = judge.open & ~self.side.read_by(judge.open) & ~self.side.is_source
        faulty = np.flatnonzero(judge.faulty)
        self.fault = int(faulty[0]) if len(faulty) else None
        self._frontiers: dict[int, Array] = {}

    @cached_property
    def last(self) -> int:
        """The last tensor that the run has computed."""
        side = self.side
        rows = np.flatnonzero(side.chosen & side.is_rich & ~side.is_source & ~side.is_spare)
        return int(rows[-1]) if len(rows) else -1

    @cached_property
    def rows(self) -> list[int]:
        """The open ops that lead to a difference, the likeliest first."""
        judge, side, other = self.judge, self.side, self._other
        if not judge.open.any() or not other.open.any():
            return []
        ends = self.ends & np.isin(side.size, other.side.size[other.open])
        ends |= self.ends & (side.size >= FEW) & ~side.is_copy & ~side.has_role(Role.MOVE)
        found = side.spread(ends | judge.faulty, judge.open, forward=False) & judge.open
        found[side.count if self.fault is None else self.fault :] = False
        found &= ~side.is_source
        if not found.any():
            return []
        found &= ~self._prepared
        # Rounding alone may have taken it too far for a partner.
        rows = np.flatnonzero(found)
        lost = np.zeros(side.count, bool)
        lost[rows] = judge.limit[rows] > np.maximum(self.links.reach(rows), 1e-9)
        first = found & ~side.reading(found)
        found &= ~side.spread(lost & first & side.is_rich, found, forward=True)
        rich = found & side.is_rich & ~lost
        tiers = (
            rich & self._fed,
            rich,
            found & self.ends & side.has_role(Role.DECIDE) & (judge.limit < NEAR),
        )
        rows = np.concatenate([np.flatnonzero(tier)[:_MOST_SUSPECTS] for tier in tiers])
        return list(dict.fromkeys(rows.tolist()))

    @cached_property
    def is_summary(self) -> Array:
        """All that comes of it is a few figures or labels, and nothing new is mixed in."""
        side, is_open = self.side, self.judge.open & ~self.links.twin.any()
        more = side.reading(side.is_source & side.is_rich & (side.size >= FEW)) | side.is_training
        more |= self.judge.faulty | self.ends & side.is_rich & (side.size >= FEW)
        return np.asarray(is_open & ~side.spread(more, is_open, forward=False))

    @cached_property
    def _is_weight(self) -> Array:
        """JAX and NumPy do not say which arrays are parameters, but the other run may."""
        theirs = self._other.side.is_parameter[self.links.partner] & self.links.paired
        return np.asarray(self.side.is_parameter | theirs)

    @cached_property
    def _prepared(self) -> Array:
        """Made of parameters and constants only, as when weights are packed."""
        side = self.side
        given = side.is_source & ~self._is_weight & side.prints.telling
        given |= side.has_role(Role.ENTER) & ~self._is_weight
        return ~side.spread(given, ~self._is_weight, forward=True)

    @cached_property
    def _fed(self) -> Array:
        """It depends on the data or the parameters, as a table of positions does not."""
        side = self.side
        given = self._is_weight | side.has_role(Role.ENTER) | side.is_random
        return side.spread(given, np.ones(side.count, bool), forward=True)

    def region(self, row: int) -> Iterator[int]:
        """The ancestors of a row, as far as the first that have partners."""
        unpaired = self.links.partner.__getitem__
        return islice(self.side.walk(row, lambda at: unpaired(at) < 0), _MOST_ANCESTORS)

    def frontier(self, row: int) -> Array:
        """The nearest ancestors that have partners, and are no constants."""
        if row not in self._frontiers:
            rows = np.array(list(self.region(row)), np.int64)
            rows = rows[
                (self.links.partner[rows] >= 0) & ~self.side.prints.constant[rows]
                | (self.links.partner[rows] >= 0) & self.side.prints.telling[rows]
            ]
            self._frontiers[row] = rows
        return self._frontiers[row]

    def ops_before(self, row: int) -> list[int]:
        """The open ops that lead to a row, in order."""
        side = self.side
        rows = (at for at in self.region(row) if self.judge.open[at] and side.is_rich[at])
        return sorted(at for at in rows if not (side.is_source[at] or self._prepared[at]))


def _shared(ours: _Suspects, row: int, theirs: _Suspects, other: int) -> int:
    """How many tensors two ops are both made from."""
    rows, others = ours.frontier(row), theirs.frontier(other)
    partners, prints = ours.links.partner[rows, None], theirs.side.prints
    alike = fingerprints.distance(prints, partners, prints, others[None]) <= BEYOND_CHANCE
    return int((alike & (prints.size[partners] == prints.size[others])).any(axis=1).sum())


def _first_alike(ours: _Suspects, theirs: _Suspects) -> Parting | None:
    """The first open op of each run, where both are made from the same tensors."""
    for row in ours.rows:
        others = [other for other in theirs.rows if _are_rivals(ours, row, theirs, other)]
        if not others:
            continue
        firsts = [other for other in others if not set(theirs.ops_before(other)) & set(others)]
        kind, size = ours.side.kind(row), ours.side.size[row]
        other = max(
            firsts or others,
            key=lambda at: (
                _shared(ours, row, theirs, at),
                theirs.side.kind(at) == kind,
                theirs.side.size[at] == size,
            ),
        )
        return Parting(_unfolded(ours, row, theirs, other), _unfolded(theirs, other, ours, row))
    return None


def _unfolded(ours: _Suspects, row: int, theirs: _Suspects, other: int) -> int:
    """The batch norm after a row, if the other run has folded it into the op before."""
    norm = ours.side.batch_norm_after(row)
    if norm is None or theirs.side.batch_norm_after(other):
        return row
    operands, links = theirs.side.operands_of(other), theirs.links
    is_rescaled = (theirs.side.is_source & theirs.side.is_rich & ~links.paired)[operands].any()
    is_shuffled = (links.evidence[operands] == Evidence.REORDERED).any()
    return norm if is_rescaled and not is_shuffled else row


def _are_rivals(ours: _Suspects, row: int, theirs: _Suspects, other: int) -> bool:
    if _are_other_summaries(ours, row, theirs, other):
        return False
    # Weights that one run keeps packed have gradients and updates without partners.
    if ours.side.is_training[row] and ours.side.size[row] != theirs.side.size[other]:
        return False
    return _shared(ours, row, theirs, other) > 0


def _are_other_summaries(ours: _Suspects, row: int, theirs: _Suspects, other: int) -> bool:
    """Two programs may well end by printing different figures of the same result."""
    if not (ours.is_summary[row] and theirs.is_summary[other]):
        return False
    size, kinds = ours.side.size[row], {ours.side.kind(row), theirs.side.kind(other)}
    before = {s.side.kind(x) for s, at in ((ours, row), (theirs, other)) for x in s.ops_before(at)}
    if (kinds | before) & _FOR_PRINTING:
        return len(kinds) > 1 or bool(before)
    return len(kinds) > 1 and bool(size == 1 or size != theirs.side.size[other])


def _first_faulty(ours: _Suspects, theirs: _Suspects) -> Parting | None:
    """The first pair that differs, or an op before it that only one of the runs has."""
    pairs = (
        [Parting(ours.fault, int(ours.links.partner[ours.fault]))] if ours.fault is not None else []
    )
    if theirs.fault is not None:
        pairs.append(Parting(int(theirs.links.partner[theirs.fault]), theirs.fault))
    for row, other in sorted(pairs):
        is_twin = ours.links.twin[row] and ours.links.partner[row] == other
        has_roots = ours.ops_before(row) or theirs.ops_before(other) or ours.side.is_source[row]
        if not (is_twin or has_roots or _shared(ours, row, theirs, other)):
            continue
        if not is_twin:  # a partner may be a copy of the tensor that differs
            row, other = _original(ours, row), _original(theirs, other)
        if ours.side.kind(row) == theirs.side.kind(other):
            row = next(iter(ours.ops_before(row)), row)
            other = next(iter(theirs.ops_before(other)), other)
        return Parting(row, other)
    return None


def _original(suspects: _Suspects, row: int) -> int:
    side = suspects.side
    return int(side.origin[row]) if side.is_copy[row] and row != suspects.fault else row


def _goes_on(ours: _Suspects, theirs: _Suspects) -> Parting | None:
    """One run's result is what the other makes its own of, as when a last activation is missing."""
    row, last, side = ours.last, theirs.last, ours.side
    if min(row, last) < 0 or not ours.ends[row] or not theirs.judge.agrees[last]:
        return None
    if (
        not FEW <= side.size[row] == theirs.side.size[last]
        or side.step[row] != side.step[theirs.links.partner[last]]
    ):
        return None
    partners, prints = ours.links.partner[ours.frontier(row)], theirs.side.prints
    if not (
        fingerprints.distance(prints, partners, prints, np.array([last])) <= BEYOND_CHANCE
    ).any():
        return None
    return Parting(next(iter(ours.ops_before(row)), row), last)


def _drops_out(ours: Judge, theirs: Judge) -> Parting | None:
    """Dropout in one run only is a fault, even where coarse statistics hardly show it."""
    masks, links = ours.side.dropout_masks, ours.links
    masks = masks[~links.paired[masks]]
    if not len(masks) or len(theirs.side.dropout_masks):
        return None
    after = ours.side.walk(int(masks[0]), lambda at: True, forward=True)
    met = next((at for at in after if links.paired[at] and ours.side.is_rich[at]), None)
    return None if met is None else Parting(int(masks[0]), int(links.partner[met]))


def _shuffled_result(matcher: Matcher, ours: _Suspects, theirs: _Suspects) -> Parting | None:
    """No op follows the last, to show that its elements are in the wrong order."""
    rows, others = np.array([ours.last]), np.array([theirs.last])
    if min(ours.last, theirs.last) < 0 or ours.links.twin[ours.last]:
        return None
    if not (ours.side.has_value[ours.last] and theirs.side.has_value[theirs.last]):
        return None
    alike = matcher.same_shape(rows, others) & (
        matcher.by_statistics(rows, others).error < BEYOND_CHANCE
    )
    shuffled = alike[0] and matcher.layout(ours.last, theirs.last)[1] > NEAR
    return Parting(ours.last, theirs.last) if shuffled else None
