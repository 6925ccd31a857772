"""The full-screen frontend."""

import sys

from tensorstep.core.errors import describe
from tensorstep.core.faults import notice
from tensorstep.core.session import Session
from tensorstep.frontends import plain
from tensorstep.frontends.terminal import is_screen


def interact(session: Session) -> None:
    # The process's own streams: a program may have put a logger in place of sys.stdout.
    if session.interactive and is_screen(sys.__stdin__) and is_screen(sys.__stdout__):
        try:
            from tensorstep.frontends.tui.turn import take_turn

            return take_turn(session)
        except Exception as error:  # the paused program must not be lost with the screen
            notice(f"the full-screen frontend failed, so here is the plain one: {describe(error)}")
            session.done = False
    return plain.interact(session)
