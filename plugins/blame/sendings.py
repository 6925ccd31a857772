"""What a rank hands to the others, so that harm there can be traced to its birth here."""

from tensorstep.core.capture.record import Op
from tensorstep.core.capture.run import Run
from tensorstep.core.model import Site
from tensorstep.core.rank import SEND
from tensorstep.core.verdict import Cause, Harm, Place, Sent
from tensorstep.plugins.blame.elements import flows_in
from tensorstep.plugins.blame.finding import Finding

_MOST_SENT = 64


class Sendings:
    """Of each pair of a collective and a place of birth, the latest is kept."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._latest: dict[tuple[Site, Site], Sent] = {}

    def note(self, op: Op) -> None:
        if not op.site.op.endswith(SEND):
            return
        for output in op.outputs:
            for flow in flows_in(output):
                if flow.origin.birth.cause is not Cause.RECEIVED:
                    story = Finding(Harm.RESULT, f"{flow.noun} was sent", flow, op.site.frame)
                    sent = Sent(Place.of(output), story.verdict(self._run), not flow.accidental)
                    self._latest.pop(key := (op.site, flow.origin.record.site), None)
                    self._latest[key] = sent
        self._run.outcome.sent = list(self._latest.values())[-_MOST_SENT:]
