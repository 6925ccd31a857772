"""The `why` command: the run's verdict, or the origin of any non-finite tensor in a trace."""

from argparse import ArgumentParser, Namespace
from dataclasses import dataclass

import numpy as np

from tensorstep.core.capture.record import Op, Record, Value
from tensorstep.core.errors import NotRecordedError, TensorstepError
from tensorstep.core.extensions import Command
from tensorstep.core.model import NON_FINITE, UNCHECKED, Array, Role, name_kinds
from tensorstep.core.session import Session
from tensorstep.core.trace.trace import Trace, TraceTensor
from tensorstep.core.verdict import Birth, Cause, Failure, Harm, Outcome, Verdict
from tensorstep.plugins.blame.births import Births
from tensorstep.plugins.blame.follower import Follower
from tensorstep.plugins.blame.lineage import Flow, Origin, worst


@dataclass(frozen=True)
class Explanation:
    """With no verdict, `summary` says what was looked at."""

    verdict: Verdict | None
    failure: Failure | None = None
    summary: Outcome | str | None = None
    absorbed: tuple[Birth, ...] | None = None


def _arguments(parser: ArgumentParser) -> None:
    parser.add_argument("tensor", nargs="?", help="explain this tensor in place of the harm")
    parser.add_argument("-n", "--number", type=int, help="which execution of the tensor")
    parser.add_argument("-a", "--all", action="store_true", help="also list the harmless births")


def _why(session: Session, args: Namespace) -> Explanation:
    trace = session.trace
    if args.tensor:
        return _explain_tensor(trace, _chosen(trace, args.tensor, args.number))
    if outcome := trace.outcome:
        absorbed = tuple(outcome.absorbed) if args.all else None
        summary = None if outcome.verdict else outcome
        return Explanation(outcome.verdict, outcome.failure, summary, absorbed)
    return _explain_dump(trace, args.all)


def _chosen(trace: Trace, name: str, number: int | None) -> TraceTensor:
    executions = trace.executions(name)
    if number is None:
        bad = (tensor for tensor in executions if tensor.kinds & NON_FINITE)
        return executions[-1] if trace.stopped else next(bad, executions[-1])
    for tensor in executions:
        if tensor.execution == number:
            return tensor
    raise TensorstepError(f"the trace holds no execution {number} of {name}")


def _explain_tensor(trace: Trace, tensor: TraceTensor) -> Explanation:
    label = f"{tensor.name} (execution {tensor.execution})"
    if tensor.kinds & UNCHECKED:
        raise NotRecordedError(f"the trace does not tell whether {label} is finite")
    if not tensor.kinds:
        return Explanation(None, summary=f"{label} holds no NaN or Inf.")
    replay = _Replay(trace, tensor.row)
    return Explanation(replay.verdict(tensor.row, f"{label} holds"))


def _explain_dump(trace: Trace, list_all: bool) -> Explanation:
    """A dump does not say where values took effect, so its outputs are judged."""
    replay = _Replay(trace, trace.columns.count - 1)
    flows = {row: replay.flow(row) for row in replay.outputs()}
    harmed = [row for row, flow in flows.items() if flow.accidental and not flow.improbable]
    harmed = harmed or [row for row, flow in flows.items() if flow.accidental]
    row = min(reversed(harmed), key=lambda row: flows[row].origin.rank, default=None)
    absorbed = replay.births.absorbed(None if row is None else flows[row].origin)
    listed = tuple(absorbed) if list_all else None
    if row is not None:
        name = TraceTensor(trace, row).name
        return Explanation(replay.verdict(row, f"The output {name} holds"), absorbed=listed)
    unknown = replay.unchecked
    if unknown == trace.columns.count:
        raise NotRecordedError("this dump does not tell which of its tensors are finite")
    gaps = [f"{unknown} tensors were dumped without their health"] if unknown else []
    summary = Outcome(trace.columns.count - unknown, absorbed=absorbed, gaps=gaps + trace.warnings)
    return Explanation(None, summary=summary, absorbed=listed)


class _Stored(Value):
    __slots__ = ("tensor",)

    def __init__(self, record: Record, tensor: TraceTensor) -> None:
        super().__init__(record)
        self.tensor = tensor

    def array(self) -> Array | None:
        try:
            return self.tensor.value()
        except TensorstepError:
            return None


class _Replay:
    """Feeds a trace's non-finite tensors, up to some row, to the follower of live runs."""

    def __init__(self, trace: Trace, last: int) -> None:
        self.births = Births()
        self._trace = trace
        self._values: dict[int, _Stored] = {}
        kinds = trace.columns["kinds"][: last + 1].copy()
        for row in np.flatnonzero(kinds & UNCHECKED).tolist():
            kinds[row] = TraceTensor(trace, row).kinds
        self.unchecked = int(np.count_nonzero(kinds & UNCHECKED))
        self._bad: list[int] = np.flatnonzero(kinds & NON_FINITE).tolist()
        follower = Follower(self.births, _from_nowhere)
        for row in self._bad:
            output = self._value(row)
            operands = [self._value(int(source)) for source in trace.inputs_of(row)]
            follower.loss_is_finite = False  # not known, and so never a reason to move the blame
            follower.follow(Op(output.site, operands, [output]))  # type: ignore[arg-type]

    def outputs(self) -> list[int]:
        """Non-finite tensors that no op read."""
        return np.setdiff1d(self._bad, self._trace.columns["inputs"]).tolist()  # type: ignore[no-any-return]

    def flow(self, row: int) -> Flow:
        return worst(self._values[row].record.taint.flows)

    def verdict(self, row: int, subject: str) -> Verdict:
        flow, tensor = self.flow(row), self._values[row]
        headline = f"{subject} {name_kinds(tensor.kinds)}."
        frame, birth = tensor.site.frame, self._as_seen_live(flow.origin)
        return Verdict(Harm.RESULT, headline, tensor.step, frame, birth, flow.path, flow.length)

    def _as_seen_live(self, origin: Origin) -> Birth:
        """The run saw operands and literals that a trace may not hold."""
        outcome, place = self._trace.outcome, origin.birth.place
        seen = [*outcome.absorbed, outcome.verdict and outcome.verdict.birth] if outcome else []
        same = (
            b
            for b in seen
            if b and (b.place.tensor, b.place.execution) == (place.tensor, place.execution)
        )
        return next(same, origin.birth)

    def _value(self, row: int) -> _Stored:
        if row not in self._values:
            t = TraceTensor(self._trace, row)
            form = (t.dtype, t.shape or (), t.device)
            record = Record(row, t.site, t.slot, t.step, t.execution, (), form, kinds=t.kinds)
            self._values[row] = _Stored(record, t)
        return self._values[row]


def _from_nowhere(op: Op, kinds: int, value: Value | None) -> Cause:
    return Cause.LITERAL if op.site.role is Role.MOVE else Cause.DATA


WHY = Command(
    "why",
    _why,
    "Name the op and line that made the harmful NaN or Inf, or the one in a tensor.",
    arguments=_arguments,
    complete=lambda session, word: session.trace.tensors.names(),
)
