"""Hears the sentries in the steps that are not traced, and judges what they report."""

from collections.abc import Callable
from dataclasses import replace

from tensorstep.core.capture.run import Clock, Run
from tensorstep.core.capture.sentry import MOST_LAST_SKIPS, MOST_ONLY_SKIPS, MOST_SKIPS, Post, Sign
from tensorstep.core.faults import notice
from tensorstep.core.verdict import Verdict
from tensorstep.plugins.guard.verdicts import verdict_on


class Patrol(Post):
    """The counts of updates and skips take in the traced steps too."""

    def __init__(self, run: Run, replan: Callable[[], None]) -> None:
        self.trouble = ""  # why the sentries cannot stand in for the tracers
        self.is_late = False  # whether the step that begins has been running for a while
        self.pin = 0  # the step to trace from, so as to see the harm's birth
        self._run = run
        self._replan = replan
        self._updates = self._skips = 0
        self._stall: Sign | None = None  # behind the latest skip
        self._lingering: tuple[Sign, int] | None = None  # and the step since which

    @property
    def on_duty(self) -> bool:
        return self._run.resting and Run.current is self._run

    def ready(self) -> None:
        self._replan()

    def updated(self, lingering: Sign | None) -> None:
        self._lingering = (self._lingering or (lingering, self._run.step)) if lingering else None
        self._end_step("updated", (), ())

    def skipped(self, sign: Sign | None, *, late: bool = False) -> None:
        self._stall = sign or self._stall
        if self._stall and self._skips + 1 >= MOST_SKIPS:
            self._convict(self._stalled(self._stall, self._run.step, self._skips + 1))
        self.is_late = late
        self._end_step("skipped")
        self.is_late = False

    def harmed(self, sign: Sign) -> None:
        self.pin = self._run.step - self._skips
        self._convict(verdict_on(sign, self._run.step))

    def lost(self, why: str) -> None:
        if not self.trouble:
            self.trouble = why
            notice(f"tracing every op from here, since {why}")
            self._replan()

    def count_update(self) -> None:
        self._updates, self._skips, self._stall = self._updates + 1, 0, None

    def count_skip(self) -> None:
        self._skips += 1

    def last_verdict(self) -> Verdict | None:
        """Harm that is certain only once the program has ended."""
        most = MOST_LAST_SKIPS if self._updates else MOST_ONLY_SKIPS
        if self._stall and self._skips >= most:
            return self._stalled(self._stall, self._run.step - 1, self._skips)
        if self._lingering and self._run.step - self._lingering[1] >= MOST_ONLY_SKIPS:
            sign, self.pin = self._lingering
            return verdict_on(replace(sign, notes=(*sign.notes, "It never recovered.")), self.pin)
        return None

    def _stalled(self, sign: Sign, step: int, skips: int) -> Verdict:
        self.pin = step + 1 - skips
        return verdict_on(replace(sign, skips=skips), step)

    def _convict(self, verdict: Verdict) -> None:
        run = self._run
        if run.untraced == run.step and not run.session.script:
            run.settings.frontend = None  # a debugger would have nothing to show
        if not run.outcome.verdict:
            run.harm(verdict)

    def _end_step(self, event: str, *arguments: object) -> None:
        self._run.untraced += 1
        self._run.tell(event, *arguments)
        self._run.tick(Clock.OPTIMIZER)
