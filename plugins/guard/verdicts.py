"""The verdict on harm whose birth was not seen."""

from tensorstep.core.capture.run import Run
from tensorstep.core.capture.sentry import Sign
from tensorstep.core.source import Sources
from tensorstep.core.verdict import Verdict


def verdict_on(sign: Sign, step: int) -> Verdict:
    frame = Sources().frame(*sign.line) if sign.line else None
    where = f" ({frame.file}:{frame.line})" if frame else ""
    what = sign.what
    if sign.skips:
        what = f"Training has stalled: {sign.skips} updates in a row were left out, and {what}"
    run = Run.current
    rank = f" on rank {run.settings.rank.number}" if run and run.settings.rank else ""
    headline = f"{what}{rank} at step {step}{where}."
    return Verdict(sign.harm, headline, step, frame, None, statement=sign.notes)
