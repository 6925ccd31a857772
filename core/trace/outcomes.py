"""The outcomes of a job's ranks as one, which names the rank where the harm was born."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from tensorstep.core.model import Phase
from tensorstep.core.verdict import Birth, Cause, Harm, Outcome, Place, Sent, Verdict

CALLED_OFF = "the program was stopped along with another rank"
_PHASES = (Phase.INPUT, Phase.FORWARD, Phase.BACKWARD, Phase.OPTIMIZER)
_MOST_NAMED = 6


class _Case(NamedTuple):
    """Harm on one rank, with a birth on that rank or on another."""

    harmed: int
    verdict: Verdict

    @property
    def urgency(self) -> tuple[int, ...]:
        verdict, place = self.verdict, self.verdict.culprit
        born = (place.step, _PHASES.index(place.phase), place.rank) if place else (verdict.step,)
        secondhand = place is not None and place.rank != self.harmed
        unexplained = place is None or was_received(verdict)
        return (unexplained, not _is_certain(verdict), *born, secondhand, self.harmed)


def merge_ranks(outcomes: Mapping[int, Outcome], size: int) -> Outcome:
    """`size` is the number of ranks that the job has, which may be more than are here."""
    outcomes = dict(sorted(outcomes.items()))
    parts = outcomes.values()
    failed = ((rank, o.failure) for rank, o in outcomes.items() if o.failure)
    failures = (replace(f, place=replace(f.place, rank=rank)) for rank, f in failed)
    matches = (replace(o.match, rank=rank) for rank, o in outcomes.items() if o.match)
    verdict = _verdict(outcomes)
    return Outcome(
        sum(part.ops for part in parts),
        max(part.steps for part in parts),
        max(part.skipped for part in parts),
        verdict,
        next(failures, None),
        min(matches, key=lambda place: place.step, default=None),
        _absorbed(outcomes, verdict),
        _gaps(outcomes, size),
    )


def was_received(verdict: Verdict) -> bool:
    return verdict.birth is not None and verdict.birth.cause is Cause.RECEIVED


def name_ranks(ranks: Iterable[int]) -> str:
    """As in "rank 3" and "ranks 0-2, 5"."""
    spans: list[list[int]] = []
    for rank in (ranks := sorted(set(ranks))):
        if spans and spans[-1][1] == rank - 1:
            spans[-1][1] = rank
        else:
            spans.append([rank, rank])
    words = [f"{a}-{b}" if b > a + 1 else ", ".join(map(str, range(a, b + 1))) for a, b in spans]
    rest = sum(high - low + 1 for low, high in spans[_MOST_NAMED:])
    more = f" and {rest} more" if rest else ""
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(words[:_MOST_NAMED])}{more}"


def _verdict(outcomes: Mapping[int, Outcome]) -> Verdict | None:
    sent = [(rank, sent) for rank, outcome in outcomes.items() for sent in outcome.sent]
    harms = [(rank, outcome.verdict) for rank, outcome in outcomes.items() if outcome.verdict]
    cases = [case for rank, verdict in harms if (case := _traced(rank, verdict, sent))]
    if not cases:
        return None
    verdict = min(cases, key=lambda case: case.urgency).verdict
    if was_received(verdict):
        return verdict
    if (place := verdict.culprit) is None:  # no op was traced
        harmed = name_ranks(case.harmed for case in cases if case.verdict.step == verdict.step)
        doubt = f" It showed on {harmed}, and may have been born on any rank."
        return replace(verdict, headline=verdict.headline + doubt)
    lines = defaultdict(set)  # of births in the same step
    for other in (case.verdict.culprit for case in cases if not was_received(case.verdict)):
        if other and other.step == place.step:
            lines[other.file, other.line].add(other.rank)
    born = f" It was born on {name_ranks(lines.pop((place.file, place.line)))}"
    for (file, line), ranks in list(lines.items())[:_MOST_NAMED]:
        born += f", and another on {name_ranks(ranks)}" + (f" at {file}:{line}" if file else "")
    return replace(verdict, headline=f"{verdict.headline}{born}.")


def _traced(rank: int, verdict: Verdict, sent: Collection[tuple[int, Sent]]) -> _Case | None:
    """None if the rank took for harm what its sender knows to be meant."""
    if not (receipt := verdict.birth):
        return _Case(rank, verdict)
    if not (others := _senders(rank, verdict, sent)):
        return _Case(rank, replace(verdict, birth=_born_on(receipt, rank)))
    sender, sending = min(others, key=lambda pair: _distance(pair[1], receipt.place))
    if sending.meant and not _is_certain(verdict):
        return None
    story = sending.story
    path = (*story.path, *verdict.path)
    traced = replace(
        story,
        harm=verdict.harm,
        headline=verdict.headline,
        step=verdict.step,
        frame=verdict.frame,
        birth=story.birth and _born_on(story.birth, sender),
        path=path if len(path) <= 6 else path[:3] + path[-3:],
        path_length=story.path_length + verdict.path_length,
    )
    return _Case(rank, traced)


def _senders(
    rank: int, verdict: Verdict, sent: Collection[tuple[int, Sent]]
) -> list[tuple[int, Sent]]:
    """The sendings that the harmful value may have come from."""
    if was_received(verdict):
        return [pair for pair in sent if pair[0] != rank]
    # A communication hook writes gradients on a thread that is not watched. What was really born
    # on this rank, it would have sent too.
    unseen = verdict.birth and verdict.birth.cause in (Cause.DATA, Cause.UNINITIALISED)
    if not unseen or verdict.harm not in (Harm.PARAMETER, Harm.STATE):
        return []
    now = [(sender, s) for sender, s in sent if s.place.step == verdict.step]
    if any(sender == rank and s.story.culprit == verdict.culprit for sender, s in now):
        return []
    return [pair for pair in now if pair[1].place.phase is Phase.BACKWARD]


def _distance(sent: Sent, receipt: Place) -> tuple[int, ...]:
    """Ranks need not run the same code, so the likeliest sending is taken."""
    place = sent.place
    return (
        place.op.partition(".")[0] != receipt.op.partition(".")[0],
        (place.file, place.line, place.phase) != (receipt.file, receipt.line, receipt.phase),
        abs(place.step - receipt.step),
        sent.meant,
        abs(place.execution - receipt.execution),
    )


def _is_certain(verdict: Verdict) -> bool:
    return verdict.harm is not Harm.RESULT


def _absorbed(outcomes: Mapping[int, Outcome], verdict: Verdict | None) -> list[Birth]:
    """Each site once. A rank that came to no harm itself has counted the culprit as absorbed."""
    sites: dict[object, Birth] = {}
    for rank, outcome in outcomes.items():
        for birth in (_born_on(birth, rank) for birth in outcome.absorbed):
            place = birth.place
            times = birth.times - bool(verdict and place == verdict.culprit)
            if times and birth.cause is not Cause.RECEIVED:
                first = sites.get(key := (place.tensor, place.file, place.line))
                sites[key] = replace(first or birth, times=times + (first.times if first else 0))
    return list(sites.values())


def _born_on(birth: Birth, rank: int) -> Birth:
    return replace(birth, place=replace(birth.place, rank=rank))


def _gaps(outcomes: Mapping[int, Outcome], size: int) -> list[str]:
    ranks_of = defaultdict(list)
    for rank, outcome in outcomes.items():
        for gap in outcome.gaps:
            ranks_of[gap].append(rank)
    ranks_of.pop(CALLED_OFF, None)  # the other rank's outcome tells why
    gaps = [
        gap if len(ranks) == len(outcomes) else f"{gap} ({name_ranks(ranks)})"
        for gap, ranks in ranks_of.items()
    ]
    if missing := [rank for rank in range(size) if rank not in outcomes]:
        gaps.append(f"nothing is known of {name_ranks(missing)}")
    return gaps
