"""Counts steps by the outermost loop, for programs that show no better clock."""

from collections.abc import Callable
from threading import get_ident

from tensorstep.core.capture.run import Clock, Run


class Loops:
    """A loop is `probed` if it is in instrumented code."""

    def __init__(self, run: Run) -> None:
        self.needs_tracing: Callable[[bool], None] | None = None
        self.run = run
        self.began: int | None = None  # the run's count when the latest iteration began
        self._probed_depth = 0
        self._depth = 0

    def enter(self, *, probed: bool = False) -> None:
        if get_ident() == self.run.thread:
            self._depth += 1
            self._probed_depth += probed
            if probed and self._probed_depth == 1 and self.needs_tracing:
                self.needs_tracing(False)

    def leave(self, *, probed: bool = False) -> None:
        if get_ident() == self.run.thread and self._depth:
            self._depth -= 1
            if not self._depth and self.began == self.run.count:
                self.began = None  # a loop without ops is no step
            if probed and self._probed_depth:
                self._probed_depth -= 1
                if not self._probed_depth and self.needs_tracing:
                    self.needs_tracing(True)

    def iterate(self) -> None:
        run = self.run
        if self._depth == 1 and not run.busy and get_ident() == run.thread:
            if self.began is not None and self.began < run.count:
                run.tick(Clock.LOOP)
            self.began = run.count
