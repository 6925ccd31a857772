"""Where a program stands still, the debugger's turn there, and what follows from it."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING

from tensorstep.core.capture.record import Op
from tensorstep.core.capture.watch import Watch
from tensorstep.core.errors import FINDING, UnknownTensorError, describe
from tensorstep.core.session import on_terminal
from tensorstep.core.verdict import Stop

if TYPE_CHECKING:
    from tensorstep.core.capture.run import Run

_OUT_OF_COMMANDS = ", as no command was left (`-c delete -c cont` passes later pauses)"


@dataclass(eq=False)
class Pause:
    """`op` is about to run, or has run if it has outputs. Between ops there is none."""

    op: Op | None = None
    causes: Sequence[Watch] = ()  # the watches that asked for it
    finding: object = None  # the harm or the match, if that is the cause
    reason: str = ""  # any other cause, as in "at the end of step 3"
    resumed: bool = False  # whether the program is to go on
    attended: bool = False  # whether there was anyone to give commands
    detached: bool = False  # whether it is to go on unwatched
    frame: FrameType | None = field(default=None, repr=False)  # on the program's own thread

    def is_before(self, name: str) -> bool:
        """Whether the name means an output of the op that is about to run, and not an operand."""
        op = self.op
        if op is None or op.outputs or any(value.site.name == op.site.name for value in op.inputs):
            return False
        return name in op.site.aliases or re.sub(r":\d+$", "", name) == op.site.name


def not_made_yet(name: str) -> UnknownTensorError:
    return UnknownTensorError(
        f"{name} has not been made yet: the program is paused before its op, which `step` runs"
    )


class Exit(Stop, SystemExit):
    """Quits the program. Where nothing of ours has called it, Python prints no traceback."""


def give_turn(run: Run, pause: Pause) -> bool:
    """Open the frontend, if there is a script or someone to type. True if the program goes on."""
    settings = run.settings
    outer, run.paused, pause.frame = run.paused, pause, sys._getframe(1)
    busy, run.busy = run.busy, True
    try:
        run.forget_snapshot()
        run.take_due_pause()
        with _own_streams() if settings.launched else nullcontext():
            run.tell("paused", pause)
            pause.attended = settings.attended or run.session.script is not None or on_terminal()
            if settings.frontend and pause.attended:
                run.interacted |= pause.finding is not None
                run.session.interact(settings.frontend)
    except Exception as error:
        run.alert(f"the frontend failed and is switched off: {describe(error)}")
        settings.frontend, pause.resumed = None, pause.finding is None
    finally:
        run.forget_snapshot()
        run.session.view = None
        run.paused, pause.frame, run.busy = outer, None, busy or run.current is not run
    if pause.detached:  # only the program's own thread can leave the frameworks
        run.let_go(f"nothing was checked after `detach` in step {run.step}")
        type(run).released = run.abandon is None
    return pause.resumed


def stop(run: Run, pause: Pause, signal: Stop) -> None:
    """Pause at a finding, and raise the signal unless the program is told to go on."""
    if give_turn(run, pause):
        return
    run.signal = Exit(FINDING) if run.settings.ambient else signal
    if run.settings.ambient:
        run.let_go(f"the program was stopped in step {run.step}")
    raise run.signal


def halt(run: Run, pause: Pause) -> None:
    """Pause, and end the program unless it is told to go on."""
    if run.signal or run.current is not run or not run.settings.frontend:
        return
    if give_turn(run, pause):
        return
    why = "" if run.session.done or run.session.script is None else _OUT_OF_COMMANDS
    if not pause.attended:
        why = ", at a pause without a terminal (-c gives commands)"
    run.gap(gap := f"the program was quit in step {run.step}{why}")
    if run.session.script:
        run.session.script.clear()
    run.signal = signal = Exit(FINDING if run.outcome.verdict else 0)
    if run.settings.ambient:  # the interpreter may live on, as a notebook's does
        run.let_go(gap)
    else:
        run.add(Watch(before=lambda op: _insist(signal), optimizer=False, name="quitting"))
    raise signal


@contextmanager
def _own_streams() -> Iterator[None]:
    """The program may have redirected its streams, as to a log."""
    theirs = sys.stdin, sys.stdout, sys.stderr
    with suppress(Exception):
        sys.stdout.flush()
    sys.stdin, sys.stdout, sys.stderr = sys.__stdin__, sys.__stdout__, sys.__stderr__
    try:
        yield
    finally:
        sys.stdin, sys.stdout, sys.stderr = theirs


def _insist(signal: Stop) -> None:
    """Clean-up code may run its ops, but a bare `except` must not undo the user's quitting."""
    error = sys.exception()
    while error and error is not signal:
        error = error.__context__
    if error is None and not isinstance(sys.exception(), GeneratorExit):
        raise signal
