"""Sorts the rows of one run: those that agree, those that differ, and those left open."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tensorstep.core.errors import TensorstepError
from tensorstep.core.model import Array, Role
from tensorstep.plugins.diff.matching import Evidence, Links
from tensorstep.plugins.diff.rounding import Allowance, allowance, is_unlike_rounding, margin
from tensorstep.plugins.diff.side import FEW

_BLIND = 0.5  # where rounding may explain this much, agreement says nothing
_SHARP = 1e-3  # an error below which even a few numbers do not agree by chance
_LOOK_AHEAD = 2  # ops
_DROP = 15  # an error so many times below the estimate has not been handed on
_THINNED = 3000  # by so much, a mean over many elements may shrink their error
_MOST_CARRIERS = 3  # after more pairs that differ, a mean that agrees is no excuse
_LONGEST_DETOUR = 20_000  # ops, within which the runs must meet again
_LONGEST_LOSS = 16  # ops, for which a few numbers at the end can vouch


@dataclass(frozen=True)
class Tolerance:
    """Given by the user: |a - b| <= atol + rtol * |b| for every element.

    Without `atol`, it is `rtol` times the size of the tensor's elements, for those near 0.
    """

    rtol: float
    atol: float | None

    def __post_init__(self) -> None:
        if not (self.rtol >= 0 and (self.atol or 0) >= 0):
            raise TensorstepError("a tolerance is a number that is not negative")

    @property
    def exact(self) -> bool:
        return not self.rtol and not self.atol

    def __str__(self) -> str:
        atol = "" if self.atol is None else f", atol {self.atol:g}"
        return "exact equality" if self.exact else f"rtol {self.rtol:g}{atol}"


class Judge:
    """`beyond` marks the pairs whose error the tolerance does not cover."""

    def __init__(self, links: Links, tolerance: Tolerance | None) -> None:
        self.links, self.side, self.tolerance = links, links.side, tolerance
        self.beyond = np.zeros(self.side.count, bool)
        self.faulty = np.zeros(self.side.count, bool)  # those of `beyond` that are not excused
        self.packed = np.zeros(self.side.count, bool)  # wholes and parts that agree
        if tolerance or (links.twin == self.side.chosen).all() & ~links.error.any():
            self.allowance = Allowance(*np.zeros((3, self.side.count)))
        else:
            self.allowance = allowance(links)

    def weigh(self, other: "Judge") -> None:
        """A fused op hides what amplifies an error, so the more generous estimate holds."""
        links, self.other = self.links, other
        # A copy is allowed whatever error its original has, so the original is asked.
        partners = links.partner
        if not links.twin[links.paired].all():
            partners = np.where(links.twin, partners, links.other.origin[partners])
        self.expected, self.limit = (
            np.where(links.paired, np.maximum(ours, theirs[partners]), ours)
            for ours, theirs in zip(self.allowance[1:], other.allowance[1:], strict=True)
        )
        if self.tolerance is None:
            self.beyond = (links.error > self.limit) | is_unlike_rounding(
                links, self.expected, self.allowance.incoming
            )
        elif self.tolerance.atol is None:
            self.beyond = links.excess > self.tolerance.rtol * self.side.prints.rms
        else:
            self.beyond = links.excess > self.tolerance.atol
        self._fits = links.paired & ~self.beyond
        self.beyond &= links.paired & ~links.aside

    def find_fault(self) -> None:
        """Go through the differences in order, until one has no excuse."""
        excused = np.zeros(self.side.count, bool)
        for row in np.flatnonzero(self.beyond).tolist():
            if excused[row]:
                continue
            if (detour := self._excuse(row)) is None:
                self.faulty[row:] = (self.beyond & ~excused)[row:]
                return
            excused[[row, *detour]] = True

    @cached_property
    def agrees(self) -> Array:
        """Pairs within the tolerance, unless it has been widened by a fault before them."""
        side = self.side
        spoilt = side.spread(self.faulty, np.ones(side.count, bool), forward=True)
        sighted = (self.limit < _BLIND) | (self.links.error < _SHARP)
        return np.asarray(self._fits & ~spoilt & sighted)

    @cached_property
    def vouched(self) -> Array:
        """Rows that agree, or lead to one that does."""
        side, within = self.side, ~self.faulty
        results = self.agrees & side.is_rich & ~side.is_read
        for _ in range(_LONGEST_LOSS if (side.chosen & ~self.links.paired).any() else 0):
            results |= side.read_by(results) & within
        anchors = self.agrees & self._convincing
        return np.asarray(side.spread(anchors, within, forward=False) | results | self.agrees)

    @cached_property
    def open(self) -> Array:
        """Rows without a partner, from which nothing follows that has one."""
        side = self.side
        unpaired = ~self.links.paired & side.chosen & side.prints.known
        return np.asarray(unpaired & ~self.vouched & ~side.is_spare)

    def vouch_for(self, rows: list[int]) -> None:
        """These rows agree with the other run, though they have no partners."""
        self.packed[rows] = True
        self.vouched = self.vouched | self.side.spread(self.packed, ~self.faulty, forward=False)
        self.open = self.open & ~self.vouched

    def rehearsal(self) -> Array:
        """A pass with random weights before the real one, as Flax's `init` makes."""
        side = self.side
        rows = side.is_random & self.open if side.is_random.any() else side.is_random
        if not rows.any():
            return np.asarray(rows)
        rows = side.spread(rows, ~side.is_parameter, forward=True)
        before = np.arange(side.count) <= np.flatnonzero(rows)[-1]
        mixed = side.arity > 1
        if not (rows & mixed).any() or not (self.agrees & self._convincing & mixed & ~before).any():
            return np.zeros(side.count, bool)
        return np.asarray(before & ~side.spread(~before, before, forward=False))

    @cached_property
    def _convincing(self) -> Array:
        """Pairs that would not agree if anything before them were wrong."""
        side, links = self.side, self.links
        rich = (side.size >= FEW) | (links.error < _SHARP) & (self.limit < _SHARP)
        # Estimates that compound along a stretch without partners prove nothing.
        incoming = self.allowance.incoming + self._epsilon
        plausible = (links.error <= 8 * incoming * margin(incoming)) | bool(self.tolerance)
        return np.asarray(side.is_rich & rich & plausible)

    def _excuse(self, row: int) -> list[int] | None:
        """The pairs that differ along with a row for no fault; None if it is one."""
        links, side, partner = self.links, self.side, int(self.links.partner[row])
        if side.is_idle[row] and side.arity[row] == 0 and self._is_drawn(row):
            return list(side.walk(row, side.is_idle.__getitem__, forward=True))
        if links.twin[row] and self.tolerance and self.tolerance.exact:
            return None
        if side.is_spare[row] and side.epsilon[row] == 0:  # such as the state of a generator
            return []
        kind = side.kind(row)
        # The next normalisation undoes most of a wrong epsilon.
        is_norm = kind.endswith("norm") and kind == links.other.kind(partner)
        if is_norm and links.paired[side.operands_of(row)].all() and not self.tolerance:
            return None
        ours, theirs = self._detour(row), self.other._detour(partner)
        if ours is None and theirs is None:
            return None
        if links.twin[row] and side.epsilon[row] > 0 and not side.is_source[row]:
            # The same program is held to every tensor, even if the difference fades.
            alike = [
                judge.links.twin[rows].all()
                for judge, at, way in ((self, row, ours), (self.other, partner, theirs))
                for rows in (judge.side.operands_of(at), way or judge.side.readers_of(at))
            ]
            if all(alike):
                return None
        return [at for at in ours or () if self.beyond[at] or links.error[at] > self.limit[row]]

    def _is_drawn(self, row: int) -> bool:
        tensor = self.side.tensor(row)
        return tensor.site.role in (Role.VARIABLE, Role.ENTER) or bool(self.side.is_random[row])

    def _detour(self, row: int) -> list[int] | None:
        """The rows after one that differs, up to where the runs meet again; None if they do not.

        They meet where the error is gone, and has not merely been thinned out.
        """
        links, side = self.links, self.side
        before = self.allowance.incoming[row] + self._epsilon[row]
        limit = (
            np.inf
            if self.tolerance
            else max(before * margin(before), min(links.error[row] / 1000, 1e-4))
        )
        passed: list[int] = []
        met = winding = False
        carriers = 0  # pairs that have handed the error on

        def apart(at: int) -> bool:
            error = self._lasting[at]
            if not self._may_meet[at] or error > limit:
                return True
            is_mean = side.size[at] < FEW <= side.size[row] and not self.tolerance
            if is_mean and (carriers > _MOST_CARRIERS or _THINNED * error > links.error[row]):
                return True
            # A coarse dtype leaves less room between rounding and what is still paired.
            coarse = winding and self._epsilon[at] > _SHARP / 2 and 4 * error <= links.error[row]
            gone = _DROP * error <= self.expected[at] or _DROP * error <= side.epsilon[at]
            if links.evidence[at] == Evidence.STATISTICS:
                gone &= 100 * error <= links.error[row] or error <= before
            if side.is_source[row]:  # a mask's number, or weights that are stored otherwise
                gone |= side.prints.fill[row] or _DROP * error <= links.error[row]
            return not (gone or coarse or self.tolerance)

        for at in side.walk(row, apart, forward=True):
            passed.append(at)
            met |= not apart(at)
            carriers += bool(self._may_meet[at] and side.size[at] >= FEW and apart(at))
            winding |= not met and links.partner[at] < 0 and side.is_rich[at]
            if len(passed) > _LONGEST_DETOUR:
                return None
            if not (side.is_read[at] or side.is_spare[at]) and (links.twin[at] or self._fits[at]):
                lingers = apart(at) if self._may_meet[at] else links.error[at] > limit
                if lingers and (links.twin[at] or side.is_rich[at]):
                    return None
        return passed if met else None

    @cached_property
    def _epsilon(self) -> Array:
        """That of the coarser tensor of each pair."""
        theirs = self.links.other.epsilon[self.links.partner] * self.links.paired
        return np.asarray(np.maximum(self.side.epsilon, theirs))

    @cached_property
    def _lasting(self) -> Array:
        """Statistics may agree by luck, so for them it is the largest error of the next few ops."""
        links, side = self.links, self.side
        errors = np.where(self._fits & side.is_rich & ~links.aside, links.error, 0)
        for _ in range(_LOOK_AHEAD * (self.tolerance is None)):
            np.maximum.at(errors, side.operands, errors[side.readers])
        return np.where(links.evidence == Evidence.STATISTICS, errors, links.error)

    @cached_property
    def _may_meet(self) -> Array:
        by_chance = (self._epsilon > _SHARP / 2) & (self.side.size < FEW)
        return np.asarray(self._fits & self.side.is_rich & ~by_chance)
