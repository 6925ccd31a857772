"""Which of a live program and a cursor the commands of a session move."""

from tensorstep.core.grammar import quote
from tensorstep.core.session import Session
from tensorstep.plugins.stepper.live import live_of
from tensorstep.plugins.stepper.mover import Breakpoints, Mover
from tensorstep.plugins.stepper.replay import Replay
from tensorstep.plugins.stepper.spec import is_within


def mover_of(session: Session) -> Mover:
    """The program, unless there is none or the user is looking back over it."""
    if session.run and session.view is None:
        return live_of(session.run)
    return replay_of(session)


def replay_of(session: Session) -> Replay:
    if not isinstance(session.view, Replay):
        breakpoints = live_of(session.run).breakpoints if session.run else Breakpoints()
        session.view = Replay(session, session.trace, breakpoints)
    return session.view


def with_file(session: Session, spec: str) -> str:
    """As in pdb, a spec that begins with a bare number means that line of the current file."""
    number, *rest = spec.split(" ", 1)
    if not number.isdecimal() or (file := mover_of(session).position().file) is None:
        return spec
    is_module = any(is_within(site.scope, number) for site in session.trace.sites)  # a Sequential's
    return spec if is_module else " ".join([quote(f"{file}:{number}"), *rest])


def breakpoints_of(session: Session) -> Breakpoints:
    return live_of(session.run).breakpoints if session.run else replay_of(session).breakpoints
