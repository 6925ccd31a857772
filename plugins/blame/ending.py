"""Judges, once the program has ended, the values that did no certain harm while it ran."""

import re
from dataclasses import dataclass, replace

from tensorstep.core.capture.record import LiveSite, Op, Record, Value
from tensorstep.core.capture.run import Run
from tensorstep.core.errors import describe
from tensorstep.core.model import NON_FINITE, Array, Frame, Phase, Role
from tensorstep.core.verdict import Cause, Failure, Harm, Place, Verdict
from tensorstep.plugins.blame.births import describe_operand
from tensorstep.plugins.blame.elements import Strand, strands_in
from tensorstep.plugins.blame.lineage import Flow, worst
from tensorstep.plugins.blame.outputs import Output, Outputs

_ABOUT_VALUES = re.compile(r"\b(nans?|infs?|infinity|finite|invalid values?|diverged?)\b", re.I)
_ABOUT_FORM = re.compile(r"shape|size|dim|type|device|broadcast|index|memory|argument|axis", re.I)
_RECENT = 32  # records between a check and the exception that it led to


@dataclass(frozen=True)
class Finding:
    harm: Harm
    what: str
    flow: Flow
    frame: Frame | None
    record: Record | None = None  # where it showed
    step: int | None = None

    def verdict(self, run: Run) -> Verdict:
        flow, step = self.flow, run.step if self.step is None else self.step
        place = flow.origin.birth.place
        if flow.origin.record.id < run.first_step_row:
            place = replace(place, step=0)
        if flow.entered or flow.origin.birth.cause is Cause.DATA:
            place = replace(place, phase=Phase.INPUT)
        birth = replace(flow.origin.birth, place=place)
        when = f" at step {step}" if run.step or self.harm in (Harm.LOSS, Harm.PARAMETER) else ""
        where = f" ({self.frame.file}:{self.frame.line})" if self.frame else ""
        headline = f"{self.what}{when}{where}."
        verdict = Verdict(self.harm, headline, step, self.frame, birth, flow.path, flow.length)
        if (frame := flow.origin.record.site.frame) and (text := run.sources.text(frame)):
            first = run.sources.statement(frame)[0]
            return replace(verdict, statement=tuple(text.split("\n")), statement_line=first)
        return verdict


class Ending:
    def __init__(self, run: Run, outputs: Outputs) -> None:
        self.failed_operands: list[Record] = []
        self._run = run
        self._outputs = outputs
        self._latest: dict[
            str, tuple[LiveSite, Record]
        ] = {}  # the last tainted output of each name
        self._carried: set[str] = set()  # names whose bad values have fed a later step
        self._check: tuple[Flow, int] | None = None
        self._failure: tuple[str, Failure, Flow | None] | None = None
        self._excused_before = 0

    def note(self, op: Op, strands: list[Strand]) -> None:
        for output in op.outputs:
            record = output.record
            if record.taint and op.site.role is not Role.ALLOCATE:
                self._latest[op.site.name] = op.site, record
                for strand in strands:
                    earlier = strand.value and strand.value.step < record.step
                    if strand.value and earlier and strand.flow.kinds and record.kinds:
                        self._carried.add(strand.value.site.name)

    def note_check(self, flow: Flow) -> None:
        self._check = flow, self._run.count

    def note_failure(self, op: Op, error: BaseException) -> None:
        flows = [s.flow for value in op.inputs for s in strands_in(value)]
        flows = [f for f in flows if f.accidental or (f.kinds and _ABOUT_VALUES.search(str(error)))]
        executions = op.site.executions[0]
        stand_in = Record(-1, op.site, 0, self._run.step, executions, (), ("", (), ""))
        operands = tuple(describe_operand(operand) for operand in op.operands[:8])
        failure = Failure(Place.of(Value(stand_in)), describe(error), operands)
        self._failure = describe(error), failure, worst(flows) if flows else None
        self.failed_operands = [v.record.detached(_small_copy(v)) for v in op.inputs[:8]]

    def excuse(self, flow: Flow | None) -> None:
        """An update was skipped: what its backward pass made did no harm."""
        self._excused_before = self._run.count
        if flow:
            flow.origin.excused = True

    def judge(self, error: BaseException | None) -> Finding | None:
        found = self._error(error) if isinstance(error, Exception) else None
        if not self._run.outcome.failure:
            self.failed_operands = []
        if found or (error is not None and not isinstance(error, SystemExit)):
            return found or self._state()  # a program that was cut short has no result
        return self._state() or self._shown() or self._final_output()

    def _error(self, error: Exception) -> Finding | None:
        run, message = self._run, describe(error)
        frame = run.sources.raised_at(error.__traceback__)
        about_values = bool(_ABOUT_VALUES.search(message))
        flow = None
        if self._failure and self._failure[0] == message:
            _, run.outcome.failure, flow = self._failure
            if flow and not about_values and _ABOUT_FORM.search(str(error)):
                flow = flow if not flow.kinds and isinstance(error, IndexError) else None
        if not flow:
            newest = self._outputs.newest
            recent = [self._check] if self._check else []
            recent += [(newest.flow, newest.count)] if newest and about_values else []
            flows = [flow for flow, count in recent if run.count - count <= _RECENT]
            asserted = frame and re.match(r"\s*(assert|raise|if)\b", run.sources.text(frame))
            flows = [
                f
                for f in flows
                if about_values or (asserted and f.accidental and not f.origin.masked)
            ]
            flow = worst(flows) if flows else None
        if not flow:
            return None
        what = f"{flow.noun} made the program raise {type(error).__name__}"
        return Finding(Harm.ERROR, what, flow, frame)

    def _state(self) -> Finding | None:
        """A value that each iteration hands to the next, and that is non-finite for good."""
        found = []
        for record in self._final_records():
            flows = [flow for flow in self._guilty(record) if flow.kinds and not flow.improbable]
            if record.kinds & NON_FINITE and not record.taint.masked:
                found += [(flow, record) for flow in flows if self._is_state(flow, record)]
        if not found:
            return None
        flow, record = min(found, key=lambda pair: pair[0].origin.rank)
        what = f"{flow.noun} was in the state that the loop carries when it ended"
        return Finding(Harm.STATE, what, flow, record.site.frame, record, record.step)

    def _is_state(self, flow: Flow, record: Record) -> bool:
        origin = flow.origin
        if record.site.name not in self._carried:  # it may have gone bad in the last iteration
            return not record.taint.read and not origin.masked and _feeds_itself(record)
        # Elements that were bad from the start, stay put and get masked are gaps in a map.
        return origin.record.step > 0 or (flow.looped and (flow.spread or not origin.masked))

    def _shown(self) -> Finding | None:
        outputs = [output for output in self._outputs.last if self._counts(output)]
        if not outputs:
            return None
        flow = worst([output.escape.flow for output in outputs])
        output = next(output for output in outputs if output.escape.flow is flow)
        verb = "is in" if flow.kinds else "decided"
        what = f"{flow.noun} {verb} the last thing {output.verb}"
        return Finding(Harm.RESULT, what, flow, output.frame, step=self._last_step(output.step))

    def _counts(self, output: Output) -> bool:
        flow = output.escape.flow
        if self._is_excused(flow) or (
            flow.origin.checked and output.repeated and flow.origin.masked
        ):
            return False
        return not flow.improbable or (output.escape.entirely and not output.repeated)

    def _final_output(self) -> Finding | None:
        """The last thing computed, where nothing has masked its origin or dealt with it."""
        asides = (Role.CHECK, Role.VARIABLE, Role.ALLOCATE)
        records = [r for r in self._run.window if r.site.role not in asides and not _is_answer(r)]
        if not records or not records[-1].taint:
            return None
        record = records[-1]
        for flow in sorted(self._guilty(record), key=lambda flow: flow.origin.rank):
            own = not flow.kinds or record.kinds & flow.kinds
            harmless = (flow.origin.masked and not (flow.kinds and flow.spread)) or (
                flow.improbable and (record.form[1] or record.execution)
            )
            if own and not harmless and not self._outputs.superseded(record):
                verb = "is in" if flow.kinds else "decided"
                what = f"{flow.noun} {verb} the program's final output"
                return Finding(Harm.RESULT, what, flow, record.site.frame, record, record.step)
        return None

    def _final_records(self) -> list[Record]:
        return [
            record
            for site, record in self._latest.values()
            if record.taint and record.execution + 1 == site.executions[0]
        ]

    def _guilty(self, record: Record) -> list[Flow]:
        return [f for f in record.taint.flows if f.accidental and not self._is_excused(f)]

    def _is_excused(self, flow: Flow) -> bool:
        origin = flow.origin
        in_backward = origin.birth.place.phase is Phase.BACKWARD
        return (origin.excused and not flow.looped) or (
            in_backward and origin.record.id < self._excused_before
        )

    def _last_step(self, step: int) -> int:
        return min(step, max(self._run.outcome.steps - 1, 0))


def _is_answer(record: Record) -> bool:
    """Whether it is a finite value that only answers a check, such as `isnan(x).any()`."""
    for _ in range(4):
        if record.taint or not record.inputs:
            return False
        if record.form[0] == "bool" and any(source.taint for source in record.inputs):
            return True
        record = record.inputs[0]
    return False


def _feeds_itself(record: Record) -> bool:
    """Whether a tensor was computed from an earlier execution of its own name."""
    pending = [(source, record.site.role is not Role.MOVE) for source in record.inputs]
    seen = set()
    while pending:
        source, computed = pending.pop()
        if source.site.name == record.site.name and computed:
            return True
        if (source.id, computed) not in seen and source.step >= record.step - 1:
            seen.add((source.id, computed))
            computed = computed or source.site.role is not Role.MOVE
            pending += [(earlier, computed) for earlier in source.inputs]
    return False


def _small_copy(value: Value) -> Array | None:
    array = value.whole()
    return array.copy() if array is not None and array.nbytes < 1 << 24 else None
