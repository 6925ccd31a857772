"""Counts steps by the outermost loop, for programs that show no better clock."""

from collections.abc import Callable
from threading import get_ident

from tensorstep.core.capture.run import Clock, Run


class Loops:
    def __init__(self, run: Run) -> None:
        self.needs_tracing: Callable[[bool], None] = lambda needed: None
        self._run = run
        self._probed_depth = 0
        self._depth = 0
        self._began: int | None = None  # the run's count when the latest iteration began

    def enter(self) -> None:
        if get_ident() == self._run.thread:
            self._depth += 1

    def leave(self) -> None:
        if get_ident() == self._run.thread and self._depth:
            self._depth -= 1
            if not self._depth and self._began == self._run.count:
                self._began = None  # a loop without ops is no step

    def in_probed(self, change: int) -> None:
        """A loop of instrumented code is entered or left."""
        if get_ident() == self._run.thread:
            before, self._probed_depth = self._probed_depth, max(self._probed_depth + change, 0)
            if bool(before) != bool(self._probed_depth):
                self.needs_tracing(bool(before))

    def iterate(self) -> None:
        run = self._run
        if self._depth == 1 and not run.busy and get_ident() == run.thread:
            if self._began is not None and self._began < run.count:
                run.tick(Clock.LOOP)
            self._began = run.count
