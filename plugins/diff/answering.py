"""Decides between "same", "differs" and "cannot tell", and says what was left out."""

from collections.abc import Iterator

import numpy as np

from tensorstep.core.model import Array, Role
from tensorstep.core.wording import counted, format_index
from tensorstep.plugins.diff.comparison import Coverage
from tensorstep.plugins.diff.judging import Judge
from tensorstep.plugins.diff.matching import Evidence
from tensorstep.plugins.diff.parting import Parting
from tensorstep.plugins.diff.side import FEW, Side

# For "same", the shares of the better and of the worse covered run that must be accounted for.
_MOST, _LEAST = 0.9, 0.6
_RELATED = 3  # different tensors that agree


def computed(side: Side) -> Array:
    """The rows that coverage is counted in: not what only moves, or what nothing comes of."""
    rows = side.chosen & ~side.is_source & ~side.is_spare
    # An LSTM stacks its last states, whether the caller wants them or not.
    further = side.trace.columns["slot"] > 0
    stacked = side.has_role(Role.MOVE) & ~side.is_read & ~side.reading(~further)
    rows &= ~(stacked & (side.arity > 1)) & ~(further & side.is_read & ~side.read_by(~stacked))
    busy = rows & ~side.is_idle & ~side.is_copy & (side.is_rich | ~side.prints.known)
    return np.asarray(busy if busy.any() else rows if rows.any() else side.chosen)


def coverage(judge: Judge, steps: int) -> Coverage:
    rows, paired = computed(judge.side), judge.links.paired
    counts = (rows, rows & paired, rows & ~paired & judge.vouched)
    tensors, with_partner, implied = (int(np.count_nonzero(marks)) for marks in counts)
    return Coverage(judge.side.label, tensors, with_partner, implied, steps)


def why_not_differs(a: Judge, b: Judge, parting: Parting, steps: tuple[int, int]) -> str | None:
    """Why a parting tells nothing about the programs."""
    shapes = [judge.side.tensor(row).shape for judge, row in zip((a, b), parting, strict=True)]
    before = a.agrees & a.side.is_rich & ~a.side.is_source & (a.side.arity > 1)
    if (
        _are_batches(*shapes)
        and not before[: parting.a].any()
        and not a.side.is_parameter[parting.a]
    ):
        return _batches(a.side, parting.a, b.side, parting.b)
    if _are_batches(*shapes) and steps[0] != steps[1] and a.side.step[parting.a] >= min(steps) - 1:
        return _fewer_steps(a, b, steps)  # the results of all steps are being gathered
    return None if _are_related(a, b) else _why_unpaired(a, b)


def why_not_same(a: Judge, b: Judge, steps: tuple[int, int]) -> str | None:
    """Why the lack of a parting is not enough."""
    shares = [float(judge.vouched[computed(judge.side)].mean()) for judge in (a, b)]
    for judge in (a, b):
        if not (judge.side.chosen & judge.side.prints.known).any():
            return f"{judge.side.label} holds neither values nor statistics."
    if not _are_related(a, b):
        return _why_unpaired(a, b)
    if steps[0] != steps[1] and (a.links.twin.any() or min(shares) < _MOST <= max(shares)):
        return _fewer_steps(a, b, steps)
    for judge, other, share in ((a, b, shares[1]), (b, a, shares[0])):
        if _ended_early(judge.side) and share < 1:
            return f"{judge.side.label} ended early. Up to there it agrees with {other.side.label}."
    is_pooled = a.packed.any() and not a.links.paired[computed(a.side)].any()
    if max(shares) >= _MOST and min(shares) >= _LEAST and not is_pooled:
        return None
    if batches := _other_batches(a, b):
        return batches
    if is_pooled:
        return "no tensor has a partner, though the statistics of several together agree."
    known = " and ".join(
        f"{share:.0%} of {j.side.label}" for j, share in zip((a, b), shares, strict=True)
    )
    if any(
        np.mean(j.links.paired[computed(j.side)]) - s > 0.1
        for j, s in zip((a, b), shares, strict=True)
    ):
        return f"rounding errors grow until they would hide a fault. Known to agree: {known}."
    return f"too little could be paired. Known to agree: {known}."


def _fewer_steps(a: Judge, b: Judge, steps: tuple[int, int]) -> str:
    common = counted(min(steps), "step")
    return f"the runs agree in the {common} that both have, but {step_counts(a, b, steps)}."


def step_counts(a: Judge, b: Judge, steps: tuple[int, int]) -> str:
    return f"{a.side.label} has {counted(steps[0], 'step')} and {b.side.label} has {steps[1]:,}"


def notes(a: Judge, b: Judge) -> Iterator[str]:
    evidence = a.links.evidence[a.links.paired]
    valued = a.side.has_value & b.side.has_value[a.links.partner]
    if coarse := int(np.count_nonzero(a.links.paired & ~valued)):
        which = "Only statistics were compared" + f" in {coarse:,} of the pairs" * (
            coarse < len(evidence)
        )
        yield (
            f"{which}: these miss elements in the wrong order, and small faults. "
            "Record both runs with `--record values` to compare every element."
        )
    if reordered := int(np.count_nonzero(evidence == Evidence.REORDERED)):
        yield f"In {counted(reordered, 'pair')} the order differs, so only statistics count."
    for judge in (a, b):
        side = judge.side
        yield from (f"{side.label}: {warning}." for warning in side.trace.warnings)
        if lacking := int(np.count_nonzero(side.chosen & ~side.prints.known)):
            yield f"{side.label} holds no value or statistics of {counted(lacking, 'tensor')}."
        if left_out := int(np.count_nonzero(side.trace.left_out() & side.of_rank)):
            yield f"{side.label}: --watch or --exclude left out {counted(left_out, 'tensor')}."
        if side.rehearsed:
            yield (
                f"{side.label} begins with random weights that nothing later uses. "
                f"That part, {counted(side.rehearsed, 'tensor')}, is left out."
            )
    excused = np.flatnonzero(a.beyond & a.links.twin)
    if len(excused) and not (a.faulty.any() or b.faulty.any()):
        yield f"These differ, with no effect on what follows: {_names(a.side, excused)}."


def dropout(a: Side, b: Side) -> Iterator[str]:
    for side, other in ((a, b), (b, a)):
        if len(side.dropout_masks) and not len(other.dropout_masks):
            first = side.tensor(side.dropout_masks[0]).name
            yield f"Only {side.label} draws random masks, first at {first}. Is `eval()` missing?"


def rebatched(a: Judge, b: Judge) -> Iterator[str]:
    """Of runs that come to the same results, though they begin with other numbers of samples."""
    row, other = (int(computed(judge.side).argmax()) for judge in (a, b))
    shapes = a.side.tensor(row).shape, b.side.tensor(other).shape
    if not a.links.paired[row] and _are_batches(*shapes):
        yield f"The results agree, though {_batches(a.side, row, b.side, other)}"


def _names(side: Side, rows: Array) -> str:
    names = side.trace.names.full_names(rows)
    return ", ".join(names[:3]) + f" and {len(names) - 3:,} more" * (len(names) > 3)


def unmatched(judge: Judge) -> str | None:
    rows = np.flatnonzero(judge.open & computed(judge.side))
    if not len(rows):
        return None
    return f"Not compared, as only {judge.side.label} has them: {_names(judge.side, rows)}."


def _ended_early(side: Side) -> bool:
    outcome = side.trace.outcome
    return side.trace.stopped or any(
        "unfinished" in gap for gap in (outcome.gaps if outcome else ())
    )


def _are_related(a: Judge, b: Judge) -> bool:
    if a.links.twin.any() or a.packed.any():
        return True
    side = a.side
    rich = side.chosen & side.is_rich & ((side.size >= FEW) | (a.links.error < 1e-5))
    agreeing = rich & a.links.paired & ~a.beyond
    different = len(np.unique(side.prints.high[agreeing][:1000]))
    return different >= _RELATED or 0 < 0.3 * int(rich.sum()) <= different


def _why_unpaired(a: Judge, b: Judge) -> str:
    return _other_batches(a, b) or (
        "the runs seem unrelated. They share no names, and next to no values."
    )


def _other_batches(a: Judge, b: Judge) -> str | None:
    """Of the first tensors without partners, two that differ only in their number of samples."""
    firsts = []
    for judge in (a, b):
        side = judge.side
        data = judge.open & ~side.is_parameter & ~side.prints.constant
        entered = data & side.has_role(Role.ENTER)
        firsts.append(
            [
                *np.flatnonzero(entered)[:4].tolist(),
                *np.flatnonzero(data & side.is_read)[:2].tolist(),
            ]
        )
    for row in firsts[0]:
        for other in firsts[1]:
            if _are_batches(a.side.tensor(row).shape, b.side.tensor(other).shape):
                return _batches(a.side, row, b.side, other)
    return None


def _are_batches(ours: tuple[int, ...] | None, theirs: tuple[int, ...] | None) -> bool:
    if not ours or not theirs:
        return False
    return ours[0] != theirs[0] and sorted(ours[1:]) == sorted(theirs[1:])


def _batches(a: Side, row: int, b: Side, other: int) -> str:
    ours, theirs = (
        f"{tensor.name} is {format_index(tensor.shape or ())} in {side.label}"
        for side, tensor in ((a, a.tensor(row)), (b, b.tensor(other)))
    )
    return f"the batch sizes differ. {ours}, and {theirs}."
