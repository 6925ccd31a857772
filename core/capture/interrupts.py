"""Ctrl-C pauses a program at its next op."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from types import FrameType

from tensorstep.core.capture.run import Run
from tensorstep.core.faults import notice

_IMPATIENCE = 2  # seconds within which a second Ctrl-C also reaches the program's children


@contextmanager
def pausing_at_ctrl_c(run: Run) -> Iterator[None]:
    """Only where a person could take over, and the program has no handler of its own."""
    last, process = -float("inf"), os.getpid()

    def interrupted(number: int, frame: FrameType | None) -> None:
        nonlocal last
        previous, last = last, monotonic()
        if run.detached or run.finished or run.signal or run.paused or run.pause_is_due:
            raise KeyboardInterrupt
        if os.getpid() != process:  # a forked child, such as a loader's, must outlive the pause
            if last - previous < _IMPATIENCE:
                raise KeyboardInterrupt
        elif Run.current is not run or not run.outcome.ops:
            raise KeyboardInterrupt
        else:
            run.pause_soon("Ctrl-C")
            notice("pausing at the next op; Ctrl-C again interrupts the program")

    attended = run.session.interactive and run.settings.frontend is not None
    wanted = attended and threading.current_thread() is threading.main_thread()
    if not wanted or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, interrupted)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is interrupted:
            signal.signal(signal.SIGINT, signal.default_int_handler)
