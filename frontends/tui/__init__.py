"""The full-screen frontend."""

import sys

from tensorstep.core.session import Session
from tensorstep.frontends import plain
from tensorstep.frontends.terminal import is_screen


def interact(session: Session) -> None:
    # The process's own streams: a program may have put a logger in place of sys.stdout.
    if session.interactive and is_screen(sys.__stdin__) and is_screen(sys.__stdout__):
        from tensorstep.frontends.tui.turn import take_turn

        take_turn(session)
    else:
        plain.interact(session)
