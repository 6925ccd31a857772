"""Decides, during a run, when a non-finite value has done certain harm."""

import math
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tensorstep.core.capture.record import Op, Record, Value
from tensorstep.core.capture.run import Clock, Run
from tensorstep.core.capture.watch import Listener
from tensorstep.core.model import INF, NAN, NON_FINITE, Frame, Phase, Role, Site
from tensorstep.core.statistics import elements_of
from tensorstep.core.verdict import Cause, Harm, Stop
from tensorstep.plugins.blame.births import Births
from tensorstep.plugins.blame.elements import strands_in, taint_of
from tensorstep.plugins.blame.ending import Ending, Finding
from tensorstep.plugins.blame.follower import Follower
from tensorstep.plugins.blame.lineage import Flow, Origin, worst
from tensorstep.plugins.blame.outputs import Escape, Outputs

MOST_SKIPS = 50  # updates in a row
_LITERAL = re.compile(r"(?<![a-z])(n?inf(inity|ty)?|nan(?!_to_num))(?![a-z])", re.IGNORECASE)


@dataclass
class _BadLoss:
    finding: Finding
    start: int  # the records of its backward pass lie from here
    end: float = math.inf


class Judge(Listener):
    def __init__(self, run: Run) -> None:
        self._run = run
        self._births = Births(run.settings.harmless)
        self._follower = Follower(self._births, self._trace_back)
        self._outputs = Outputs(run)
        self._ending = Ending(run, self._outputs)
        self._culprit: Origin | None = None
        self._losses: list[_BadLoss] = []
        self._suspect: Flow | None = None  # what would be to blame if this update were skipped
        self._doubted = False  # the program has found a loss or a gradient to be non-finite
        self._training = False
        self._skips = 0
        self._literal: dict[Site, bool] = {}

    def follow(self, op: Op) -> None:
        if self._culprit:
            return
        strands = self._follower.follow(op)
        self._ending.note(op, strands)
        site = op.site
        is_test = site.role is Role.DECIDE and all(not out.shape for out in op.outputs)
        if site.role is Role.CHECK or is_test:
            for value in op.inputs:
                self.checked(value)
        if site.phase is Phase.BACKWARD and not self._suspect:
            spoilt = [flow for out in op.outputs for flow in _flows(out) if flow.accidental]
            self._suspect = worst(spoilt) if spoilt else None

    def loss(self, value: Value) -> None:
        flows = [flow for flow in _flows(value) if not flow.origin.harmless]
        if self._losses and self._losses[-1].end == math.inf:
            self._losses[-1].end = self._run.count
        self._follower.loss_is_finite, self._doubted = not flows, False
        if flows:
            self._suspect = flow = worst(flows)
            what = f"{flow.noun} reached the loss"
            finding = Finding(Harm.LOSS, what, flow, value.site.frame, value.record)
            self._losses = [*self._losses[-MOST_SKIPS:], _BadLoss(finding, self._run.count)]

    def updating(self, gradients: Sequence[Record]) -> None:
        if loss := self._loss_behind(gradients):
            self._convict(loss)

    def updated(self, variables: Sequence[Value], gradients: Sequence[Record]) -> None:
        spoilt = [(v, f) for v in variables for f in _flows(v) if _spoils(v, f)]
        if spoilt:
            self.updating(gradients)
            flow = worst([flow for _, flow in spoilt])
            value = next(value for value, own in spoilt if own is flow)
            harm = Harm.PARAMETER if value.op == "parameter" else Harm.STATE
            what = f"{flow.noun} reached the {value.op.replace('_', ' ')} {value.name}"
            self._convict(Finding(harm, what, flow, self._here(), value.record))
        self._losses, self._suspect, self._doubted, self._skips = [], None, False, 0

    def skipped(self) -> None:
        self._run.outcome.skipped += 1
        self._skips += 1
        flow, self._suspect, self._doubted, self._losses = self._suspect, None, False, []
        self._ending.excuse(flow)
        if flow and self._skips >= MOST_SKIPS:
            harm = Harm.PARAMETER if self._follower.loss_is_finite else Harm.LOSS
            what = f"Training has stalled: {flow.noun} cost {self._skips} updates in a row"
            self._convict(Finding(harm, what, flow, self._here()))

    def model_called(self, *, training: bool) -> None:
        if self._doubted and self._run.clock is Clock.OPTIMIZER:  # the program went on without it
            self.skipped()
            self._run.tick(Clock.OPTIMIZER)
        self._training, self._doubted = training, False

    def checked(self, value: Value) -> None:
        for flow in _flows(value):
            flow.origin.checked = True
            self._ending.note_check(flow)
            backward = flow.origin.birth.place.phase is Phase.BACKWARD
            is_loss = not value.shape and flow.accidental and not flow.improbable
            if self._training and (backward or is_loss) and self._feeds_training(flow):
                self._suspect, self._doubted = flow, True
                self._follower.loss_is_finite &= backward

    def escaped(self, value: Value) -> None:
        for escape in self._escapes(value):
            self._outputs.escaped(escape)

    def saved(self, values: Sequence[Value]) -> None:
        self._outputs.saved([escape for value in values for escape in self._escapes(value)])

    def displayed(self, text: str) -> None:
        self._outputs.hear(text + "\n")

    def failed(self, op: Op, error: BaseException) -> None:
        self._ending.note_failure(op, error)

    def replaced(self, value: Value) -> None:
        record = value.record
        partial = record.taint is not None and record.taint.partial
        if not partial and not (value.kinds and record.taint):  # what stays bad keeps its origin
            record.taint = None
        if value.kinds and not _flows(value):
            origin = self._births.note(Op(record.site, ()), value, Cause.INJECTED, value.kinds)  # type: ignore[arg-type]
            flow = Flow(origin, value.kinds, (record.site.op,))
            record.taint = taint_of(value, [(flow, None)], record.taint, partial)

    def kept(self) -> Iterable[Record]:
        record = self._culprit.record if self._culprit else None
        return [record, *record.inputs] if record else self._ending.failed_operands

    def finish(self, error: BaseException | None) -> None:
        self._outputs.close()
        outcome = self._run.outcome
        cut_short = isinstance(error, Stop)
        if not self._culprit and not cut_short and (finding := self._ending.judge(error)):
            self._culprit, outcome.verdict = finding.flow.origin, finding.verdict(self._run)
        outcome.absorbed = self._births.absorbed(self._culprit)

    def _convict(self, finding: Finding) -> None:
        if not self._culprit:
            self._culprit = finding.flow.origin
            self._run.outcome.absorbed = self._births.absorbed(self._culprit)
            self._run.harm(finding.verdict(self._run))

    def _feeds_training(self, flow: Flow) -> bool:
        """A metric that is checked after its step's update costs no update."""
        return flow.origin.record.step == self._run.step or flow.spread

    def _loss_behind(self, gradients: Sequence[Record]) -> Finding | None:
        """The non-finite loss that these gradients come from, unless the program cleaned them."""
        pending, seen = list(gradients) if self._losses else [], set()
        found = []
        while pending:
            record = pending.pop()
            if record.id in seen or record.id < self._losses[0].start:
                continue
            seen.add(record.id)
            if record.site.phase is Phase.BACKWARD and record.site.role is not Role.VARIABLE:
                found += [loss for loss in self._losses if loss.start <= record.id < loss.end]
            elif not record.kinds and any(source.kinds for source in record.inputs):
                continue
            pending += record.inputs
        return min(found, key=lambda loss: loss.start).finding if found else None

    def _trace_back(self, op: Op, kinds: int, value: Value | None) -> Flow | Cause:
        """Where a value that comes without a taint is from. `value` is None for a number."""
        site, run = op.site, self._run
        if site not in self._literal:
            text = run.sources.text(site.frame) if site.frame else ""
            self._literal[site] = bool(_LITERAL.search(re.sub(r"#.*", "", text)))
        if self._literal[site] or (site.role is Role.MOVE and value is None and kinds & INF):
            return Cause.LITERAL
        now = op.outputs[0].record.id if op.outputs else run.count
        if (
            (newest := self._outputs.newest)
            and now - newest.count <= 2
            and newest.flow.kinds & kinds
        ):
            return newest.flow
        if value is not None and (array := value.array()) is not None:
            for tracer in run.tracers.values():
                if (twin := tracer.recognise(array)) and (flows := _flows(twin)):
                    return worst(flows)
        older = self._outputs.latest.get(NAN if kinds & NAN else INF)
        is_number = value is None or not value.shape
        if older and is_number and not older.flow.origin.excused:
            return older.flow
        return Cause.LITERAL if value is None else Cause.DATA

    def _escapes(self, value: Value) -> list[Escape]:
        flows = [strand.flow for strand in strands_in(value)]
        if not flows or self._culprit:
            return []
        size, array = math.prod(value.shape), value.array()
        entirely = size == 1 or (array is not None and bool(elements_of(array, NON_FINITE).all()))
        flow = worst([flow for flow in flows if flow.accidental] or flows)
        return [Escape(flow, self._here(), self._run.count, size, entirely)]

    def _here(self) -> Frame | None:
        return self._run.sources.innermost(sys._getframe())


def _flows(value: Value) -> list[Flow]:
    return [strand.flow for strand in strands_in(value) if strand.flow.kinds]


def _spoils(variable: Value, flow: Flow) -> bool:
    """A buffer may be given a mask, or start from infinity, on purpose."""
    if flow.origin.harmless:
        return False
    return variable.op != "buffer" or (flow.accidental and not flow.improbable)
