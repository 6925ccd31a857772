"""The end of `tensorstep run` in one rank of a job. The ranks stop together, and one reports."""

import os
import signal
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from time import monotonic, sleep
from typing import NoReturn

from tensorstep.core.capture.meeting import Meeting
from tensorstep.core.capture.run import Run
from tensorstep.core.document import Document
from tensorstep.core.errors import MISUSE, TensorstepError, describe
from tensorstep.core.rank import Rank
from tensorstep.core.registry import notice
from tensorstep.core.session import Session
from tensorstep.core.trace.opening import open_trace
from tensorstep.core.trace.outcomes import CALLED_OFF, was_received
from tensorstep.core.verdict import Outcome, Stop
from tensorstep.frontends.ending import Ending, own_status, show

# In seconds.
_LOOK = 0.2  # between looks at the other ranks
_TO_CATCH_UP = 2  # for a rank to come to the same harm by itself
_TO_UNWIND = 10  # for a stopped program's own clean-up, which may wait for another rank
_TO_ARRIVE = 5  # for a rank that has not started yet
_TO_FINISH = 10  # for which a rank with a finding outstays others that are still at work
_TO_STOP = 20  # after which the report is made without the ranks that do not answer


class JobEnding(Ending):
    def __init__(self, run: Run, report: Path | None, rank: Rank) -> None:
        settings = run.settings
        self._rank = rank
        self._chosen: int | None = getattr(settings.options, "rank", None)
        self._frontend = settings.frontend
        self._folder = settings.output and settings.output.absolute().parent
        self._meeting = _meet(rank, self._folder, report)
        self._overdue = False  # it was told to stop, and has not
        self._killed = False
        self._match: Document | None = None  # what `-f` found, if it has yet to be shown
        if self._chosen != rank.number:
            settings.frontend, settings.show = None, self._mention
        super().__init__(run, report)
        threading.Thread(target=self._keep_watch, name="tensorstep", daemon=True).start()

    def _mention(self, finding: Document) -> None:
        """The whole verdict comes at the end, which is far off only if the program keeps going."""
        verdict = self._run.outcome.verdict
        if not verdict:
            self._match = self._match or finding
        elif self._run.settings.keep_going and not was_received(verdict):
            place = verdict.culprit
            born = f" Born in {place.op} at {place.file}:{place.line}." if place else ""
            notice(verdict.headline + born)

    def _keep_watch(self) -> None:
        """Ends this rank once any has been stopped. It may be waiting in a collective."""
        run, waited = self._run, 0.0
        while waited < (_TO_UNWIND if run.signal else _TO_CATCH_UP):
            sleep(_LOOK)
            if self._reached.locked():
                return
            with suppress(OSError):
                if run.signal:
                    self._meeting.call_off()
                waited += _LOOK * (self._meeting.is_called_off and not run.paused)
        self._overdue = True
        os.kill(os.getpid(), signal.SIGTERM)  # its last words are spoken at a safe moment
        sleep(_TO_CATCH_UP)
        self._terminated(fatal=True)  # the program ignores the signal

    def _terminated(self, fatal: bool) -> bool:
        run = self._run
        if not (fatal or self._overdue):
            return False
        if not self._reached.acquire(blocking=False):
            return not self._awaits_a_person()
        self._killed = not self._meeting.is_called_off
        if self._killed:
            run.gap(f"the program was ended by SIGTERM in step {run.step}")
            run.settings.frontend = None
        try:
            status = self._conclude(run.signal or Stop())
        except TensorstepError as error:
            notice(describe(error))
            status = MISUSE
        if not self._killed:
            _exit(status)
        return False

    def _conclude(self, error: BaseException | None) -> int:
        run, meeting = self._run, self._meeting
        bystander = meeting.is_called_off  # whose errors may only be those of a lost connection
        if bystander and error is not None and not run.signal:
            run.gap(CALLED_OFF)
        run.finish(error)
        own = run.outcome
        silent = isinstance(error, Stop) or (bystander and not own.verdict)
        if isinstance(error, TensorstepError):
            notice(describe(error))
            status = MISUSE
        else:
            status = 0 if silent else own_status(error)
        try:
            if run.signal or (own.verdict and status):
                meeting.call_off()
            if self._chosen == self._rank.number:
                self._offer_the_debugger(error)
            meeting.hand_in(own)
            if not self._take_part(own):
                return MISUSE if run.session.failed else status
        except OSError as failure:
            run.gap(f"the other ranks were not heard ({failure.strerror})")
            self._announce()
        finally:
            meeting.leave()
        if _has_finding(run.outcome) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # torchrun's, once any rank has exited
        return self._status(status)

    def _take_part(self, own: Outcome) -> bool:
        """Whether `run.outcome` is now the job's. If not, a rank that ends later reports it."""
        run, meeting, began = self._run, self._meeting, monotonic()
        while True:
            waited, called_off = monotonic() - began, meeting.is_called_off
            with meeting.turn():
                running = meeting.running()
                complete = not running and (waited > _TO_ARRIVE or not meeting.absent())
                given_up = called_off and waited > _TO_STOP and self._chosen not in running
                if reports := (merged := meeting.merged()) is None and (complete or given_up):
                    run.outcome = merged = meeting.merge()
                    self._announce()
            if merged:
                break
            if running and not called_off and waited >= _TO_FINISH * _has_finding(own):
                return False
            sleep(_LOOK / 4)
        if own.verdict and not merged.verdict and not was_received(own.verdict):
            show(run.ending())  # it has ended too late to be counted
            return True
        run.outcome = merged
        if self._match and merged.match and merged.match.rank == self._rank.number:
            notice(f"on rank {self._rank.number}:")
            show(self._match)
        culprit = merged.verdict.culprit if merged.verdict else merged.match
        # Only after a stop is the culprit's rank sure to be still here.
        if (culprit.rank == self._rank.number) if culprit and called_off else reports:
            self._run_the_commands()
        return True

    def _announce(self) -> None:
        self._show_failure()
        show(self._run.ending())
        output = self._run.settings.output
        self._point_to_the_files(output and output.parent)

    def _run_the_commands(self) -> None:
        """On all ranks' tensors if they were recorded, and else on this one's."""
        run = self._run
        if not (run.session.script and self._frontend) or self._killed:
            return
        if self._folder:
            trace = open_trace(self._folder, run.registry)
            run.session = Session(run.registry, trace, script=run.session.script)
            run.session.interact(self._frontend)
        else:
            run.settings.frontend = self._frontend
            run.pause()


def _meet(rank: Rank, traces: Path | None, report: Path | None) -> Meeting:
    """Several machines share no temporary folder, but may share that of an output."""
    spread = len(rank.neighbours) < rank.size
    if shared := traces or (report.parent if report and spread else None):
        with suppress(TensorstepError):  # such as a file system without locks
            return Meeting(shared, rank)
    return Meeting(Path(tempfile.gettempdir()), rank)


def _has_finding(outcome: Outcome) -> bool:
    return bool(outcome.verdict or outcome.match)


def _exit(status: int) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, RuntimeError):
            stream.flush()
    os._exit(status)
