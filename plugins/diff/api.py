"""`diff`: compares two runs."""

import os
from functools import partial
from typing import TypeAlias

import numpy as np

from tensorstep.core.errors import TensorstepError
from tensorstep.core.model import Array
from tensorstep.core.trace.merging import MergedTrace
from tensorstep.core.trace.opening import open_trace
from tensorstep.core.trace.pairing import Pairing
from tensorstep.core.trace.trace import Trace
from tensorstep.plugins.diff import answering
from tensorstep.plugins.diff.comparison import Answer, Comparison, Coverage, Growth
from tensorstep.plugins.diff.explaining import explain
from tensorstep.plugins.diff.judging import Judge, Tolerance
from tensorstep.plugins.diff.matching import Evidence, Links, Matcher
from tensorstep.plugins.diff.names import twins
from tensorstep.plugins.diff.packing import vouch_for_packed
from tensorstep.plugins.diff.parting import Parting, find_parting
from tensorstep.plugins.diff.side import Side

Ranks: TypeAlias = int | tuple[int, int] | None


def diff(
    a: str | os.PathLike[str] | Trace,
    b: str | os.PathLike[str] | Trace,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    exact: bool = False,
    rank: Ranks = None,
) -> Comparison:
    """The first op where two runs part. The result's `outcome` is "same", "differs" or "unknown".

    By default a difference is one that rounding does not explain. `rank` chooses a process of
    a distributed run, or with two numbers one for each side.
    """
    traces = [x if isinstance(x, Trace) else open_trace(x) for x in (a, b)]
    labels = [name if isinstance(x, Trace) else os.fspath(x) for x, name in ((a, "A"), (b, "B"))]
    return compare(traces[0], traces[1], (labels[0], labels[1]), tolerance(rtol, atol, exact), rank)


def tolerance(rtol: float | None, atol: float | None, exact: bool) -> Tolerance | None:
    if rtol is None and atol is None:
        return Tolerance(0, 0) if exact else None
    if exact:
        raise TensorstepError("an exact comparison takes no rtol or atol")
    return Tolerance(rtol or 0, atol)


def compare(
    a: Trace, b: Trace, labels: tuple[str, str], tolerance: Tolerance | None, rank: Ranks
) -> Comparison:
    with np.errstate(all="ignore"):
        ours, theirs = _sides(a, b, labels, rank)
        if empty := [side for side in (ours, theirs) if not side.chosen.any()]:
            return _of_nothing(empty[0], ours, theirs)
        pairs = twins(ours, theirs)
        result = _judged(ours, theirs, pairs, tolerance)
        if result.outcome is Answer.SAME or (ours.size[pairs[0]] == theirs.size[pairs[1]]).all():
            return result
        # Names may mislead where sizes differ, as when a loop over samples has become one batch.
        nameless = _judged(*_sides(a, b, labels, rank), (pairs[0][:0], pairs[1][:0]), tolerance)
        is_better = nameless.outcome is Answer.SAME or _gets_further(nameless, result)
        return nameless if is_better else result


def _gets_further(nameless: Comparison, named: Comparison) -> bool:
    """Beyond two namesakes of different sizes."""
    if not named.divergence or named.divergence.error is not None:
        return False
    return (nameless.pairing.divergence or 0) > (named.pairing.divergence or 0)


def _of_nothing(empty: Side, a: Side, b: Side) -> Comparison:
    summary = f"Cannot tell: {empty.label} is empty. It holds no tensor to compare."
    ours, theirs = (Coverage(side.label, int(side.chosen.sum()), 0, 0, 0) for side in (a, b))
    pairing = Pairing(a.trace, b.trace, np.full(a.count, -1), (a.label, b.label))
    return Comparison(Answer.UNKNOWN, summary, None, (ours, theirs), [], pairing)


def _judged(
    a: Side, b: Side, pairs: tuple[Array, Array], tolerance: Tolerance | None
) -> Comparison:
    steps = a.steps, b.steps
    matcher = Matcher(a, b, tolerance.rtol if tolerance else None)
    matcher.match(_in_common_steps(a, b, pairs) if len(pairs[0]) else pairs)
    judges = Judge(matcher.links[0], tolerance), Judge(matcher.links[1], tolerance)
    for judge, other in (judges, judges[::-1]):
        judge.weigh(other)
    for judge in judges:
        judge.find_fault()
    if not len(pairs[0]) and not (a.rehearsed or b.rehearsed):
        rehearsals = [judge.rehearsal() for judge in judges]
        if any(rows.any() for rows in rehearsals):
            return _judged(a.without(rehearsals[0]), b.without(rehearsals[1]), pairs, tolerance)
    vouch_for_packed(*judges)
    return _answer(matcher, *judges, steps)


def _sides(a: Trace, b: Trace, labels: tuple[str, str], rank: Ranks) -> tuple[Side, Side]:
    """A folder of ranks is compared with a single file in the rank that this has."""
    held = [np.flatnonzero(np.bincount(trace.ranks())).tolist() for trace in (a, b)]
    if rank is None and min(map(len, held)) == 1 < max(map(len, held)):
        rank = min(held, key=len)[0]
    sides: list[Side] = []
    ranks = rank if isinstance(rank, tuple) else (rank, rank)
    for trace, label, wanted, there in zip((a, b), labels, ranks, held, strict=True):
        if wanted is not None and wanted not in there:
            listed = ", ".join(map(str, there)) or "none"
            raise TensorstepError(f"{label} has no rank {wanted}; it has {listed}")
        if wanted is not None and isinstance(trace, MergedTrace):
            label = f"rank {wanted} of {label}"
            if sides:  # the first trace stays whole, as the session's commands know it
                trace = next(part for part in trace.parts.values() if wanted in part.ranks()[:1])
        sides.append(Side(trace, label, wanted))
    return sides[0], sides[1]


def _in_common_steps(a: Side, b: Side, pairs: tuple[Array, Array]) -> tuple[Array, Array]:
    """Leave out the steps that only one of two runs of a program has."""
    for side, rows in zip((a, b), pairs, strict=True):
        steps = side.step[rows[~side.is_source[rows]]]
        if len(steps):
            side.chosen &= (side.step >= steps.min()) | side.is_source
            side.chosen &= (side.step <= steps.max()) | (a.steps == b.steps)
    kept = a.chosen[pairs[0]] & b.chosen[pairs[1]]
    if a.steps != b.steps:  # what follows the loop in one run may share names with a step
        kept &= np.maximum(a.step[pairs[0]], b.step[pairs[1]]) < min(a.steps, b.steps)
        for side in (a, b):
            side.chosen &= side.step < min(a.steps, b.steps)
    return pairs[0][kept], pairs[1][kept]


def _answer(matcher: Matcher, a: Judge, b: Judge, steps: tuple[int, int]) -> Comparison:
    parting, divergence = find_parting(matcher, a, b), None
    if parting:
        doubt = answering.why_not_differs(a, b, parting, steps)
    else:
        doubt = answering.why_not_same(a, b, steps)
    notes = list(answering.notes(a, b))
    if steps[0] != steps[1] and "step" not in (doubt or ""):
        notes.insert(0, f"The numbers of steps differ: {answering.step_counts(a, b, steps)}.")
    if doubt:
        outcome, summary, parting = Answer.UNKNOWN, f"Cannot tell: {doubt}", None
    elif parting:
        parting, divergence = explain(matcher, a, b, parting)
        outcome, summary = Answer.DIFFERS, f"The runs part at {divergence.a.tensor}."
        notes = [*answering.dropout(a.side, b.side), *notes]
    else:
        outcome, summary = Answer.SAME, _agreement(a)
        notes += answering.rebatched(a, b)
        notes += filter(None, map(answering.unmatched, (a, b)))
    covered = answering.coverage(a, steps[0]), answering.coverage(b, steps[1])
    pairing = _pairing(matcher, parting)
    return Comparison(
        outcome,
        summary,
        divergence,
        covered,
        notes,
        pairing,
        _growth(a, parting, divergence.error if divergence else None),
    )


def _agreement(judge: Judge) -> str:
    links = judge.links
    valued = (links.evidence[links.paired] == Evidence.ELEMENTS).all()
    scope = "" if (links.evidence != Evidence.STATISTICS).all() else ", as far as statistics show"
    if judge.tolerance and not judge.tolerance.exact:
        return f"The runs are the same within {judge.tolerance}{scope}."
    if valued and not (links.error.any() or links.excess.any()):
        return "The runs are the same: all paired tensors are equal."
    return f"The runs are the same{' up to rounding' * bool(links.error.any())}{scope}."


def _pairing(matcher: Matcher, parting: Parting | None) -> Pairing:
    a, b, links = matcher.a, matcher.b, matcher.links[0]
    partners = links.partner.copy()
    if parting:
        partners[parting.a] = parting.b
    arrange = partial(_arranged, links)
    return Pairing(a.trace, b.trace, partners, (a.label, b.label), arrange, parting and parting.a)


def _arranged(links: Links, row: int, value: Array) -> Array | None:
    shape = links.side.tensor(row).shape
    if (
        shape is None
        or value.size != links.side.size[row]
        or links.evidence[row] == Evidence.REORDERED
    ):
        return None
    return (links.layouts[row].applied(value) if row in links.layouts else value).reshape(shape)


def _growth(judge: Judge, parting: Parting | None, error: float | None) -> Growth:
    side, links = judge.side, judge.links
    shown, errors = links.paired & side.is_rich & ~side.is_source, links.error.copy()
    shown &= ~judge.beyond | judge.faulty
    if parting and error:
        shown[parting.a], errors[parting.a] = True, error
    rows = np.flatnonzero(shown)
    before = rows <= (parting.a if parting else side.count)  # after it, any error is handed on
    return Growth(rows, errors[rows], np.where(before, judge.limit[rows], 0))
