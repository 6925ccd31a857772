"""The debugger's turn within a running cell."""

from IPython.core.error import StdinNotImplementedError

from tensorstep.core.faults import notice
from tensorstep.core.session import Session
from tensorstep.frontends.notebook.screens import show_response
from tensorstep.frontends.plain import PROMPT


def take_turn(session: Session) -> None:
    """At a finding the cell ends instead: later cells can look into it just as well."""
    pause = session.run.paused if session.run else None
    if session.script is None and pause and pause.finding is not None:
        return
    if session.script is not None:
        for line in session.lines():
            _execute(session, line)
        return
    repeated = session.repeated
    while session.opening:
        _execute(session, session.opening.pop(0))
    session.repeated = repeated
    while not session.done:
        try:
            line = input(PROMPT).strip() or session.repeated
        except (EOFError, StdinNotImplementedError):  # the notebook is run by a program
            return
        _execute(session, line)


def _execute(session: Session, line: str) -> None:
    if error := show_response(session.execute(line)):
        notice(error)
