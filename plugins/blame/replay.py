"""Follows the non-finite tensors of a trace to their origins, as a live run would have."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np

from tensorstep.core.capture.record import Op, Record, Value
from tensorstep.core.errors import TensorstepError
from tensorstep.core.model import NON_FINITE, UNCHECKED, Array, Phase, Role, Site, Stats
from tensorstep.core.progress import counting
from tensorstep.core.spans import kinds_text, non_finite_counts
from tensorstep.core.trace.trace import Trace, TraceTensor
from tensorstep.core.verdict import Birth, Cause, Harm, Operand, Place, Verdict
from tensorstep.plugins.blame.ancestry import Ancestry, ancestry
from tensorstep.plugins.blame.births import Births
from tensorstep.plugins.blame.follower import Follower
from tensorstep.plugins.blame.lineage import Flow, Origin, worst
from tensorstep.plugins.blame.reasons import reason

_MOST_FOLLOWED = 1 << 21  # elements; a larger tensor is followed as a whole
_ONE_WAY = "So many ops led here that only the earliest bad operand of each was followed."


class _Stored(Value):
    __slots__ = ("tensor",)

    def __init__(self, record: Record, tensor: TraceTensor) -> None:
        super().__init__(record)
        self.tensor = tensor

    def array(self) -> Array | None:
        if (self.tensor.size or 0) <= _MOST_FOLLOWED:
            with suppress(TensorstepError):
                return self.tensor.value()
        return None

    def entire(self) -> None:
        """The trace has the value, so no birth needs a copy of it."""


class _Variables:
    """In a graph, no edge leads from the op that stores a value to those that read it later."""

    def __init__(self, trace: Trace) -> None:
        self.stored: dict[str, set[str]] = defaultdict(set)  # the tensors put into each variable
        self._latest: dict[str, int] = {}
        for site in trace.sites:
            if site.inputs and stores(site):
                self.stored[site.inputs[0]].update(site.inputs[1:])

    def sources(self, tensor: Value) -> list[int]:
        """If it reads a variable, the rows that spoilt that. Ask about each bad tensor in turn."""
        site, name = tensor.site, tensor.name
        stored = self.stored.get((*site.inputs, name)[0], ()) if site.role is Role.ENTER else ()
        rows = sorted(self._latest[source] for source in stored if source in self._latest)
        self._latest[name] = tensor.record.id
        return rows


class Replay:
    """Of the rows up to `last`, `bad` are those that hold NaN or Inf. `kinds` is for them all.

    With `alone`, only the last row is to be explained.
    """

    def __init__(self, trace: Trace, last: int, *, alone: bool = False) -> None:
        self.births = Births()
        self._trace = trace
        self._values: dict[int, _Stored] = {}
        kinds = self.kinds = trace.columns["kinds"][: last + 1].copy()
        unread = (kinds & UNCHECKED != 0) & (trace.columns["value"][: last + 1] >= 0)
        for row in np.flatnonzero(unread).tolist():
            with suppress(TensorstepError):  # a damaged value stays unchecked
                kinds[row] = TraceTensor(trace, row).kinds
        self.bad = np.flatnonzero(kinds & NON_FINITE)
        follower = Follower(self.births, _from_nowhere)
        follower.loss_is_finite = False  # not known, and so never a reason to move the blame
        variables = _Variables(trace)
        by_edges = alone and not variables.stored
        followed = self._followed = ancestry(trace, kinds, last) if by_edges else Ancestry(self.bad)
        for row in counting(followed.rows.tolist(), "tensors", len(followed.rows)):
            output = self._value(row)
            sources = [*trace.inputs_of(row).tolist(), *variables.sources(output)]
            sources = [followed.bridges[row]] if row in followed.bridges else sources
            operands = list(map(self._value, sources))
            follower.follow(Op(output.site, operands, [output]))  # type: ignore[arg-type]

    def flow(self, row: int) -> Flow:
        return worst(self._values[row].record.taint.flows)

    def verdict(self, row: int, subject: str) -> tuple[Verdict, list[str]]:
        """With notes on what the trace tells, or leaves open, about the birth."""
        flow, tensor = self.flow(row), self._values[row]
        headline = f"{subject} holds {kinds_text(tensor.kinds)}."
        rank = int(self._trace.ranks()[flow.origin.record.id])
        seen = self._as_seen_live(_on_rank(flow.origin.birth, rank).place)
        birth = _on_rank(seen or self._as_recorded(flow.origin), rank)
        if birth.cause is Cause.LITERAL:  # whether it is masked later is not the question here
            birth = replace(birth, reason="The program wrote it here on purpose.")
        where = (tensor.step, tensor.site.frame)
        length = flow.length + self._followed.left_out
        verdict = Verdict(Harm.RESULT, headline, *where, birth, flow.path, length)
        notes = [] if seen else list(self._notes(flow.origin))
        return verdict, notes + [_ONE_WAY] * (not self._followed.complete)

    def _as_seen_live(self, place: Place) -> Birth | None:
        """The run saw operands and literals that a trace may not hold."""
        if (outcome := self._trace.outcome) is None:
            return None
        seen = [*outcome.absorbed, outcome.verdict.birth if outcome.verdict else None]
        key = attrgetter("tensor", "execution", "rank")
        return next((birth for birth in seen if birth and key(birth.place) == key(place)), None)

    def _as_recorded(self, origin: Origin) -> Birth:
        """Statistics stand in for values that were not at hand, and nothing unknown is claimed."""
        tensor = TraceTensor(self._trace, origin.record.id)
        operands = tuple(map(_with_statistics, origin.birth.operands, tensor.inputs))
        birth = replace(origin.birth, size=tensor.size, operands=operands)
        is_vague = self.kinds[tensor.row] == NON_FINITE | UNCHECKED
        return replace(birth, reason="" if is_vague else reason(birth))

    def _notes(self, origin: Origin) -> Iterator[str]:
        tensor = TraceTensor(self._trace, origin.record.id)
        uncounted = origin.birth.count is None and tensor.size != 1
        if uncounted and (counts := non_finite_counts(_statistics(tensor))):
            among = f" among {tensor.size:,} values" if tensor.size else ""
            yield f"{tensor.name} holds {counts}{among}."
        for operand in tensor.inputs:
            if (
                self._value(operand.row).kinds & UNCHECKED
                and operand.site.role is not Role.ALLOCATE
            ):
                yield (
                    f"The trace does not tell whether the operand {operand.name} was finite, "
                    "so the cause may lie earlier."
                )

    def _value(self, row: int) -> _Stored:
        if row not in self._values:
            t = TraceTensor(self._trace, row)
            form = (t.dtype, t.shape or (), t.device)
            kinds = int(self.kinds[row]) if row < len(self.kinds) else UNCHECKED
            record = Record(row, t.site, t.slot, t.step, t.execution, (), form, kinds=kinds)
            self._values[row] = _Stored(record, t)
        return self._values[row]


def stores(site: Site) -> bool:
    """Whether a graph's op writes to the variable that is its first input."""
    return site.phase is Phase.OPTIMIZER or site.op.startswith(("Assign", "ResourceScatter"))


def _on_rank(birth: Birth, rank: int) -> Birth:
    def there(place: Place | None) -> Any:
        return place and replace(place, rank=rank)

    operands = tuple(replace(operand, place=there(operand.place)) for operand in birth.operands)
    return replace(birth, place=there(birth.place), operands=operands, source=there(birth.source))


def _with_statistics(operand: Operand, tensor: TraceTensor) -> Operand:
    if tensor.shape is None:
        return Operand(None)
    if operand.min is not None or operand.non_finite:
        return operand
    stats = _statistics(tensor)
    non_finite = sum(count or 0 for count in stats[:3])
    return replace(operand, min=stats.min, max=stats.max, non_finite=non_finite)


def _statistics(tensor: TraceTensor) -> Stats:
    with suppress(TensorstepError):
        return tensor.stats
    return Stats()


def _from_nowhere(op: Op, kinds: int, value: Value | None) -> Cause:
    return Cause.LITERAL if op.site.role is Role.MOVE else Cause.DATA
