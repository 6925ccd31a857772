"""Where `step`, `next` and `finish` end. Each is asked about every op, live or recorded."""

import sys
from collections.abc import Callable
from itertools import count
from types import FrameType

from tensorstep.core.errors import TensorstepError
from tensorstep.core.model import Frame, Phase, Site
from tensorstep.plugins.stepper.spec import is_within

Goal = Callable[[Site, int], bool]  # of an op's site and step


def after_ops(times: int) -> Goal:
    passed = count(1)
    return lambda site, step: next(passed) >= times


def next_line(start: Site, first_step: int) -> Goal:
    """Calls that the line makes are stepped over. A loop that comes round to it is a new line."""
    line = _own_frames(start)
    if not line:  # a graph without source
        return after_ops(1)

    def reached(site: Site, step: int) -> bool:
        is_again = site is start and site.phase is Phase.FORWARD
        frames = _own_frames(site)  # a backward op stands at its forward op's line, and calls none
        moved = (frames if site.phase is Phase.BACKWARD else frames[: len(line)]) != line
        return moved or is_again or site.phase is not start.phase or step != first_step

    return reached


def out_of(start: Site, first_step: int, call: FrameType | None = None) -> Goal:
    """The innermost module is left, or else the phase or function. `call` is a module's frame."""
    callers, own = _own_frames(start)[:-1], start.frame
    if not (start.scope or call or callers or start.phase in (Phase.BACKWARD, Phase.OPTIMIZER)):
        raise TensorstepError(f"{start.name} is in no module or function; `cont` runs to the end")

    def reached(site: Site, step: int) -> bool:
        if step != first_step or site.phase is not start.phase:
            return True
        if call and start.phase is Phase.FORWARD:
            return not _is_running(call)
        if start.scope:
            return not is_within(site.scope, start.scope)
        frames = _own_frames(site)
        is_inside = frames[: len(callers)] == callers and len(frames) > len(callers)
        is_inside = is_inside and own is not None and frames[len(callers)].function == own.function
        return start.phase is Phase.FORWARD and not is_inside

    return reached


def _own_frames(site: Site) -> list[Frame]:
    return [frame for frame in site.stack if frame.user]


def _is_running(call: FrameType) -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame is not call:
        frame = frame.f_back
    return frame is call
