"""A run's trace file. If it cannot be written it is given up, and checking goes on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from time import time
from typing import TYPE_CHECKING

from tensorstep.core.capture.record import Record
from tensorstep.core.errors import describe
from tensorstep.core.verdict import Stop

if TYPE_CHECKING:
    from tensorstep.core.capture.recorder import Recorder
    from tensorstep.core.capture.run import Run


class Filing:
    def __init__(self, run: Run) -> None:
        self.recorder: Recorder | None = None
        self._lost: Recorder | None = None
        self._run = run
        self._began = time()  # records count their time from the same moment
        self._stop_listening: Callable[[], object] = lambda: None

    def begin(self) -> None:
        run = self._run
        if path := run.settings.output:
            from tensorstep.core.capture.recorder import Recorder

            self.recorder = Recorder(path, run.settings, run.sources, run.alert, self._began)
            self._write(lambda recorder: recorder.writer.begin())
            if run.settings.keep_last:
                from tensorstep.core.capture.termination import before_termination

                self._stop_listening = before_termination(self._terminated)

    def flush(self, batch: Sequence[Record]) -> None:
        self._write(lambda recorder: recorder.flush(batch, self._run.first_step_row))

    def note_finding(self) -> None:
        """The outcome holds a finding, at which the program may be stopped."""
        outcome = self._run.outcome
        self._write(lambda recorder: recorder.writer.write_outcome(outcome, finished=False))

    def note_end(self, cause: str) -> None:
        """Whoever comes to an unattended run afterwards has only its files to go by."""
        self._run.gap(f"the program was ended by {cause} in step {self._run.step}")

    def finish(self) -> None:
        """The program has ended, and its last records are flushed."""
        outcome = self._run.outcome
        self._write(lambda recorder: recorder.writer.write_outcome(outcome, finished=True))
        self._stop_listening()
        if self.recorder:
            self.recorder.close()
        elif self._lost:
            self._lost.close(outcome)

    def rows(self) -> Mapping[int, int] | range | None:
        """The row of each record's id, if the file can be brought up to date."""
        try:
            return self.recorder.rows(self._run.count) if self.recorder else None
        except OSError as error:
            self.lose(error)
            return None

    def lose(self, error: Exception) -> None:
        if self.recorder:
            self.recorder, self._lost = None, self.recorder
            cause = getattr(error, "strerror", None) or describe(error)
            self._run.alert(
                f"recording stopped in step {self._run.step} ({cause}); checking goes on"
            )

    def _terminated(self, fatal: bool) -> None:
        """The program's own handler may end the process in any way, so the steps are saved now."""
        run = self._run
        if fatal:
            self.note_end("SIGTERM")
            run.finish(Stop())
        elif not run.finished:
            self.flush(run.window.close(run.step))
            self.note_finding()

    def _write(self, action: Callable[[Recorder], object]) -> None:
        try:
            if self.recorder:
                action(self.recorder)
        except Exception as error:
            self.lose(error)
