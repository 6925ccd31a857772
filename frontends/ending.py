"""The end of `tensorstep run`: what is shown and written, and the exit status."""

import json
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tensorstep.core.capture.run import Run
from tensorstep.core.document import Document
from tensorstep.core.errors import FINDING, MISUSE, TensorstepError
from tensorstep.core.faults import notice
from tensorstep.core.source import without_our_frames
from tensorstep.core.verdict import Outcome, Stop
from tensorstep.frontends.terminal import print_document


class Ending:
    """It is reached once: when the program ends, or when SIGTERM ends an unattended one."""

    def __init__(self, run: Run, report: Path | None) -> None:
        self._run = run
        self._report = report
        self._reached = threading.Lock()
        self._stop_listening: Callable[[], None] = lambda: None
        self._unattended = bool(run.settings.keep_last or run.settings.rank)
        if self._unattended:
            from tensorstep.core.capture.termination import before_termination

            self._stop_listening = before_termination(self._terminated)

    def reach(self, error: BaseException | None) -> int:
        self._reached.acquire()  # another thread that has it will end the process
        try:
            return self._conclude(error)
        finally:
            self._stop_listening()

    def _terminated(self, fatal: bool) -> bool:
        """True if the end is near anyway."""
        if not fatal:
            return False
        if not self._reached.acquire(blocking=False):
            return not (self._run.paused and self._run.session.interactive)
        return self._cut_short()

    def _cut_short(self) -> bool:
        """Conclude while the program is still under way. False lets SIGTERM end the process."""
        run = self._run
        run.filing.note_end("SIGTERM")
        run.signal = run.signal or Stop()
        run.settings.frontend = None
        self._conclude(run.signal)
        return False

    def _finish(self, error: BaseException | None) -> None:
        if self._unattended and isinstance(error, Exception | KeyboardInterrupt):
            self._run.filing.note_end(type(error).__name__)
        self._run.finish(error)

    def _conclude(self, error: BaseException | None) -> int:
        run = self._run
        self._finish(error)
        if isinstance(error, TensorstepError):
            raise error
        self._show_failure()
        status = 0 if error is run.signal else own_status(error)
        show(run.ending())
        self._offer_the_debugger(error)
        self._point_to_the_files(run.settings.output)
        return self._status(status)

    def _show_failure(self) -> None:
        outcome = self._run.outcome
        if outcome.failure and not outcome.verdict:
            show(self._run.session.render(outcome.failure))

    def _offer_the_debugger(self, error: BaseException | None) -> None:
        run = self._run
        crashed = isinstance(error, Exception) and run.outcome.ops > 0
        awaited = run.pause_is_due and not isinstance(error, KeyboardInterrupt)
        unseen = (run.outcome.verdict and not run.interacted) or crashed or awaited
        if run.session.script or (unseen and not run.signal):
            run.pause()

    def _point_to_the_files(self, trace: Path | None) -> None:
        if trace:
            notice(f"open the trace with: tensorstep open {trace}")
        if path := self._report:
            try:
                path.write_text(json.dumps(self._run.outcome.as_json(), indent=2) + "\n")
            except OSError as error:
                raise TensorstepError(f"cannot write {path}: {error.strerror}") from error

    def _status(self, own: int) -> int:
        if self._run.session.failed:
            return MISUSE
        return FINDING if has_finding(self._run.outcome) else own


def has_finding(outcome: Outcome) -> bool:
    return bool(outcome.verdict or outcome.match)


def own_status(error: BaseException | None) -> int:
    """End as Python would."""
    if error is None:
        return 0
    if not isinstance(error, SystemExit):
        sys.excepthook(type(error), without_our_frames(error), error.__traceback__)
    elif isinstance(error.code, int | None):
        return error.code or 0
    else:
        print(error.code, file=sys.stderr)
    return 1


def show(document: Document) -> None:
    with suppress(OSError, ValueError):  # the program may have closed its streams
        sys.stdout.flush()
    with suppress(OSError, ValueError):
        print_document(document, sys.__stderr__ or sys.stderr)
