"""Commands run on the thread that paused, where the program's variables and modes are.

The screen has a thread of its own, so it stays alive meanwhile, and its event loop never meets the
program's.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import TypeAlias

from tensorstep.core.progress import Progress

Job: TypeAlias = tuple[str, Callable[[], object]]  # with what its progress is called


class Terminated(BaseException):
    """SIGTERM came. It is sent again once the terminal is as it was."""


class Worker:
    def __init__(self) -> None:
        self.progress: Progress | None = None  # of the job in hand
        self._jobs: SimpleQueue[Job] = SimpleQueue()
        self._is_cancellable = False

    def submit(self, label: str, job: Callable[[], object]) -> None:
        self._jobs.put((label, job))

    def do(self, first: Job | None = None) -> None:
        """Do this job, or wait for the next. KeyboardInterrupt says that it was cancelled."""
        label, job = first or self._jobs.get()
        try:
            self.progress = Progress(label)
            job()
        finally:
            self.progress = None

    def cancel(self) -> None:
        """Only this thread gets the signal: the program's child processes would die of it."""
        with suppress(Empty):  # what was typed ahead counted on this job
            while True:
                self._jobs.get_nowait()
        if self._is_cancellable and (thread := threading.main_thread().ident):
            signal.pthread_kill(thread, signal.SIGINT)

    @contextmanager
    def taking_signals(self) -> Iterator[None]:
        """The program gets its own handlers back afterwards."""
        with ExitStack() as stack:
            self._is_cancellable = threading.current_thread() is threading.main_thread()
            handlers = {signal.SIGINT: self._interrupt, signal.SIGTERM: _terminate}
            for number, handler in handlers.items() if self._is_cancellable else ():
                if (previous := signal.getsignal(number)) is not None:
                    stack.callback(signal.signal, number, previous)
                    signal.signal(number, handler)
            yield

    def _interrupt(self, *_: object) -> None:
        if self.progress:
            self.progress = None  # a second Ctrl-C must not hit whoever handles the first
            raise KeyboardInterrupt


def _terminate(*_: object) -> None:
    raise Terminated
