"""Counts steps by the outermost loop, for programs that show no better clock."""

from threading import get_ident

from tensorstep.core.capture.run import Clock, Run


class Loops:
    def __init__(self, run: Run) -> None:
        self._run = run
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

    def iterate(self) -> None:
        run = self._run
        if self._depth == 1 and not run.busy and get_ident() == run.thread:
            if self._began is not None and self._began < run.count:
                run.tick(Clock.LOOP)
            self._began = run.count
