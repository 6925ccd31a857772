"""What the title bar and the source pane say of a session."""

import sys
from dataclasses import dataclass, field

from tensorstep.core.grammar import quote
from tensorstep.core.model import Frame
from tensorstep.core.session import Session
from tensorstep.core.verdict import Outcome, Place


@dataclass(frozen=True)
class Situation:
    """`explain` is the command that tells of the finding. `frame` is the line to show."""

    program: str = ""
    state: str = ""
    finding: str = ""
    explain: str = ""
    frame: Frame | None = None
    frame_role: str = ""
    source: dict[int, str] = field(default_factory=dict)


def situation_of(session: Session) -> Situation:
    run = session.run
    if run is None:
        trace = session.trace
        finding, explain, _ = _finding(trace.outcome)
        name = trace.info.get("program") or trace.info.get("opened", "")
        return Situation(name, "recorded", finding, explain)
    finding, explain, culprit = _finding(run.outcome)
    pause, is_live = run.paused, run.current is run
    frame, role = None, "paused here"
    if culprit and culprit.file and culprit.line and (not is_live or (pause and pause.finding)):
        frame = Frame(culprit.file, culprit.line)
        role = f"{culprit.op} made it here" if run.outcome.verdict else f"{culprit.op} ran here"
    elif is_live:
        # A backward op is shown at the line of its forward op.
        frame = pause.op.site.frame if pause and pause.op else None
        frame = frame or run.sources.innermost(sys._getframe())
    state = f"paused in step {run.step}" if is_live else "ended"
    source = run.sources.whole().get(frame.file, {}) if frame else {}
    return Situation(run.settings.program, state, finding, explain, frame, role, source)


def _finding(outcome: Outcome | None) -> tuple[str, str, Place | None]:
    if outcome and (verdict := outcome.verdict):
        return verdict.headline, "why", verdict.culprit
    if outcome and (failure := outcome.failure):
        return failure.message, "why", failure.place
    if outcome and (match := outcome.match):
        show = f"pt -n {match.execution} -- {quote(match.tensor)}"
        return f"{match.tensor} passed the filter", show, match
    return "", "", None
