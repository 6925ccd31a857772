"""Harm and the flow that did it, and the verdict that they make."""

from dataclasses import dataclass, replace

from tensorstep.core.capture.run import Run
from tensorstep.core.model import Frame, Phase
from tensorstep.core.verdict import Birth, Cause, Harm, Verdict
from tensorstep.plugins.blame.lineage import Flow

_FROM_A_WORKER = " If a worker process made it, load the data without workers to get its line."


@dataclass(frozen=True)
class Finding:
    harm: Harm
    what: str
    flow: Flow
    frame: Frame | None  # where it showed
    step: int | None = None  # and when, if that is not now

    def verdict(self, run: Run) -> Verdict:
        flow, birth = self.flow, self._birth(run)
        step = max(run.step if self.step is None else self.step, birth.place.step)
        when = f" at step {step}" if run.step or self.harm in (Harm.LOSS, Harm.PARAMETER) else ""
        where = f" ({self.frame.file}:{self.frame.line})" if self.frame else ""
        rank = f" on rank {run.settings.rank.number}" if run.settings.rank else ""
        headline = f"{self.what}{rank}{when}{where}."
        if told := flow.origin.record.provenance:
            for filename in filter(None, told.filenames):  # this process may have run none of it
                run.sources.name(filename)
        if birth.place.library:
            run.sources.quote(birth.place.library)
        verdict = Verdict(self.harm, headline, step, self.frame, birth, flow.path, flow.length)
        if (frame := flow.origin.record.site.frame) and (text := run.sources.text(frame)):
            first = run.sources.statement(frame)[0]
            return replace(verdict, statement=tuple(text.split("\n")), statement_line=first)
        return verdict

    def _birth(self, run: Run) -> Birth:
        """With what the run has shown since it was taken down."""
        origin = self.flow.origin
        birth, place = origin.birth, origin.birth.place
        if rank := run.settings.rank:
            place = replace(place, rank=rank.number)
        if origin.record.id < run.first_step_row:
            place = replace(place, step=0)
        if self.flow.entered or birth.cause is Cause.DATA:
            place = replace(place, phase=Phase.INPUT)
        if origin.record.provenance:
            birth = replace(
                birth, reason=f"{birth.reason} It came through a worker process.".strip()
            )
        elif birth.cause is Cause.DATA and any("child process" in gap for gap in run.outcome.gaps):
            birth = replace(birth, reason=birth.reason + _FROM_A_WORKER)
        return replace(birth, place=place)
