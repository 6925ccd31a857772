"""Code that runs as a whole: whether its ops need a closer look, and their count if not."""

from collections.abc import Iterable

from tensorstep.core.capture.record import LiveSite
from tensorstep.core.capture.run import Run


def is_observed(run: Run) -> bool:
    """Whether a watch wants to see healthy ops too, or to hold their values."""
    return any(watch.active and (watch.looks or watch.hold) for watch in run.watches)


def is_steered(run: Run) -> bool:
    """Whether a watch may stop at an op, or replace a value."""
    return any(watch.steers and watch.active for watch in run.watches)


class UnrecordedOps:
    """The sites that a call passes, each with how often, and that get no record of their own."""

    def __init__(self, sites: Iterable[tuple[LiveSite, int]]) -> None:
        self._counters = [(site.executions, times) for site, times in sites]
        self._total = sum(times for _, times in self._counters)

    def ran(self, calls: int = 1) -> int:
        """Count their executions, so that later ones have the right numbers. Gives how many."""
        for executions, times in self._counters:
            executions[0] += times * calls
        return self._total * calls
