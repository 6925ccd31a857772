"""Losses, updates and skipped updates: the harm that is certain while the program runs."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from tensorstep.core.capture.record import Op, Record, Value
from tensorstep.core.capture.run import Clock, Run
from tensorstep.core.capture.sentry import MOST_LAST_SKIPS, MOST_ONLY_SKIPS, MOST_SKIPS
from tensorstep.core.model import Frame, Phase, Role
from tensorstep.core.verdict import Cause, Harm
from tensorstep.plugins.blame.elements import flows_in
from tensorstep.plugins.blame.finding import Finding
from tensorstep.plugins.blame.follower import Follower
from tensorstep.plugins.blame.lineage import Flow, feeds_itself, worst


@dataclass
class _BadLoss:
    finding: Finding
    start: int  # the records of its backward pass lie from here
    end: float = math.inf


class Training:
    def __init__(self, run: Run, follower: Follower) -> None:
        self.in_training = False  # whether the model's latest call was for an update
        self.doubted = False  # the program has found a loss or a gradient to be non-finite
        self._run = run
        self._follower = follower
        self._losses: list[_BadLoss] = []
        self._suspect: Flow | None = None  # what would be to blame if this update were skipped
        self._skips = 0  # in a row
        self._stall: Finding | None = None  # the harm, if they go on
        self._has_updated = False
        self._skipped_before = 0  # the run's count at the latest skip

    def note_backward(self, op: Op) -> None:
        if not self._suspect:
            spoilt = [flow for out in op.outputs for flow in flows_in(out) if flow.accidental]
            self._suspect = worst(spoilt) if spoilt else None

    def note_loss(self, value: Value) -> None:
        flows = [flow for flow in flows_in(value) if not flow.origin.harmless]
        if self._losses and self._losses[-1].end == math.inf:
            self._losses[-1].end = self._run.count
        self._follower.loss_is_finite, self.doubted = not flows, False
        if flows:
            self._suspect = flow = worst(flows)
            finding = Finding(Harm.LOSS, f"{flow.noun} reached the loss", flow, value.site.frame)
            self._losses = [*self._losses[-MOST_SKIPS:], _BadLoss(finding, self._run.count)]

    def note_check(self, value: Value, flow: Flow) -> None:
        """A metric costs no update: no gradient passes it, or its step's update is done."""
        origin = flow.origin
        is_gradient = origin.birth.place.phase is Phase.BACKWARD
        is_loss = not value.shape and flow.accidental and origin.differentiated
        is_current = origin.record.step == self._run.step or flow.spread
        if self.in_training and is_current and (is_gradient or is_loss):
            self._suspect, self.doubted = flow, True
            self._follower.loss_is_finite &= is_gradient

    def went_on_without_update(self) -> bool:
        """Asked at the model's next call. A library may check each loss only for its log."""
        if (
            not self.doubted
            or not self._losses
            or (self._suspect and self._suspect.origin.branches)
        ):
            return self.doubted
        held = (value for tracer in self._run.tracers.values() for value in tracer.variables())
        return not self.loss_behind([value.record for value in held if value.op == "gradient"])

    def loss_behind(self, gradients: Sequence[Record]) -> Finding | None:
        """The non-finite loss that these gradients come from, unless the program cleaned them."""
        pending, seen = list(gradients) if self._losses else [], set()
        found = []
        while pending:
            record = pending.pop()
            if record.id in seen or record.id < self._losses[0].start:
                continue
            seen.add(record.id)
            if not record.kinds and any(source.kinds for source in record.inputs):
                continue
            sources = record.inputs
            if record.site.phase is Phase.BACKWARD and record.site.role is not Role.VARIABLE:
                found += [loss for loss in self._losses if loss.start <= record.id < loss.end]
                # What its forward pass took from other gradients, as an attack does, is only data.
                sources = [source for source in sources if source.site.phase is Phase.BACKWARD]
            pending += sources
        return min(found, key=lambda loss: loss.start).finding if found else None

    def updated(self, variables: Sequence[Value], gradients: Sequence[Record]) -> Finding | None:
        finding = None
        if spoilt := {f: v for v in reversed(variables) for f in flows_in(v) if _spoils(v, f)}:
            flow = worst(list(reversed(spoilt)))
            value = spoilt[flow]
            harm = Harm.PARAMETER if value.op == "parameter" else Harm.STATE
            what = f"{flow.noun} reached the {value.op.replace('_', ' ')} {value.name}"
            finding = self.loss_behind(gradients) or Finding(harm, what, flow, self._here())
        self._losses, self._suspect, self.doubted = [], None, False
        self._skips, self._stall, self._has_updated = 0, None, True
        return finding

    def skipped(self) -> Finding | None:
        run = self._run
        run.outcome.skipped += 1
        self._skips, self._skipped_before = self._skips + 1, run.count
        flow, self._suspect, self.doubted, self._losses = self._suspect, None, False, []
        if flow is None:
            return None
        flow.origin.excused = True
        harm = Harm.PARAMETER if self._follower.loss_is_finite else Harm.LOSS
        what = f"Training has stalled: {flow.noun} cost {self._skips} updates in a row"
        if any(branch.gives_up for branch in flow.origin.branches):
            what = f"{flow.noun} made the program give up training"
        self._stall = Finding(harm, what, flow, self._here(), run.step)
        return self._stall if self._skips >= MOST_SKIPS else None

    def ended(self) -> Finding | None:
        """Harm, if training never got going again."""
        branches = self._suspect.origin.branches if self._suspect and self.doubted else ()
        if self._run.clock is Clock.OPTIMIZER and any(branch.moves_on for branch in branches):
            self.skipped()  # the last batch, after which no call of the model showed it
        if self._stall is None:
            return None
        gave_up = any(branch.gives_up for branch in self._stall.flow.origin.branches)
        most = MOST_LAST_SKIPS if self._has_updated else MOST_ONLY_SKIPS
        return self._stall if gave_up or self._skips >= most else None

    def excuses(self, flow: Flow) -> bool:
        """Whether all that it did was to cost an update, as designed."""
        origin = flow.origin
        if origin.birth.place.phase is Phase.BACKWARD and origin.record.id < self._skipped_before:
            return True
        return origin.excused and not flow.looped

    def _here(self) -> Frame | None:
        return self._run.sources.innermost(sys._getframe())


def _spoils(variable: Value, flow: Flow) -> bool:
    """A variable may be given a mask or a logarithm of 0, and a buffer much else."""
    if flow.origin.harmless:
        return False
    if variable.op != "buffer":
        return flow.spread or not (flow.is_mask or flow.improbable)
    unwritten = flow.origin.birth.cause is Cause.UNINITIALISED and not flow.spread
    if unwritten or flow.improbable or not flow.accidental:
        return False
    return flow.looped or feeds_itself(variable.record)  # what is made anew each time may recover
