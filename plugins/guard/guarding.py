"""`ts.guard`: each call runs natively and is checked. One that does harm is replayed."""

import functools
import inspect
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import FrameType
from typing import Any, TypeVar

from tensorstep.core.capture.run import Run
from tensorstep.core.capture.sentry import Post, Sign
from tensorstep.core.errors import TensorstepError
from tensorstep.core.registry import Registry, notice
from tensorstep.core.source import without_our_frames
from tensorstep.core.verdict import HarmError, Stop
from tensorstep.plugins.guard.callers import CHECKS, may_handle
from tensorstep.plugins.guard.draws import Draws
from tensorstep.plugins.guard.inquiry import Inquiry
from tensorstep.plugins.guard.inspection import Inspection
from tensorstep.plugins.guard.reach import Guide, Reach
from tensorstep.plugins.guard.replay import Call
from tensorstep.plugins.guard.snapshot import Habits, Snapshot
from tensorstep.plugins.guard.verdicts import MOST_LAST_SKIPS, MOST_SKIPS

F = TypeVar("F", bound=Callable[..., Any])

_MOST_PENDING = 32  # calls whose backward pass is their caller's
_BLIND_CALLS = 3


def guard(function: F) -> F:
    """A method gets a guard for each instance, since each has its own steps."""
    if not callable(function):
        raise TensorstepError(f"ts.guard takes a function, not {type(function).__name__}")
    if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
        raise TensorstepError("ts.guard cannot replay a generator or a coroutine; guard one step")
    code = getattr(function, "__code__", None) if inspect.isfunction(function) else None
    is_method = code is not None and code.co_varnames[: min(code.co_argcount, 1)] == ("self",)
    guards: dict[int, Guard] = {}

    @functools.wraps(function, updated=())
    def guarded(*args: Any, **kwargs: Any) -> Any:
        owner = args[0] if is_method and args and type(args[0]).__weakrefoffset__ else None
        if (one := guards.get(id(owner))) is None:
            one = guards[id(owner)] = Guard()
            if owner is not None:
                weakref.finalize(owner, guards.pop, id(owner), None).atexit = False
        try:
            return one.call(function, args, kwargs)
        except HarmError as error:
            raise without_our_frames(error) from None

    return guarded  # type: ignore[return-value]


class _Interruption(Stop):
    """Leaves a call before its update."""


class Guard(Post):
    active = False  # whether a guarded call is running, which covers those within it

    def __init__(self) -> None:
        self._registry = Registry()
        self._waiting = list(self._registry.backends.values())  # for the program to import them
        self._guide = Guide()
        self._habits = Habits()
        self._excused: set[str] = set()
        self._running: Call | None = None
        self._pending: deque[Call] = deque(maxlen=_MOST_PENDING)  # since the last update
        self._suspect: tuple[Call, Sign, Inspection | None] | None = None
        self._replaying = False
        self._calls = self._steps = self._skips = self._blind = 0

    def call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if Guard.active or _is_watched():
            return function(*args, **kwargs)
        with _aside():
            call = self._prepare(function, args, kwargs)
        custodians, result, harm = self._guide.custodians, None, None
        for custodian in custodians:
            custodian.call_begins(call.undo)
        Guard.active, self._running = True, call
        try:
            with call.draws.recording():
                result = function(*args, **kwargs)
        except _Interruption as interruption:
            harm = interruption.args[0]
        finally:
            Guard.active, self._running = False, None
            doubts = [custodian.call_ended() for custodian in custodians]
            self._calls += 1
        with _aside():
            call.before.learn()
            if harm:
                self._convict(harm, self._suspects(call))
            self._check(call, result, next(filter(None, doubts), None), sys._getframe(2))
        return result

    # What a sentry reports

    @property
    def on_duty(self) -> bool:
        return not self._replaying and not _is_watched()

    def updated(self, lingering: Sign | None) -> None:
        self._steps, self._skips, self._suspect = self._steps + 1, 0, None
        self._pending.clear()
        if self._running:
            self._running.updates += 1

    def doubted(self, sign: Sign) -> None:
        if call := self._running or (self._pending[-1] if self._pending else None):
            self._suspect = call, sign, None

    def skipped(self, sign: Sign | None, *, late: bool = False) -> None:
        self._skips += 1
        if sign and self._skips >= MOST_SKIPS:
            self.harmed(replace(sign, skips=self._skips))
        self._steps, self._suspect = self._steps + 1, None
        self._pending.clear()

    def harmed(self, sign: Sign) -> None:
        if self._running and not sign.examine:
            raise _Interruption(sign)
        self._convict(sign, self._suspects(self._running))

    def lost(self, why: str) -> None:
        if why not in self._excused:
            self._excused.add(why)
            notice(f"ts.guard may miss harm: {why}")

    # Internals

    def _prepare(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Call:
        for backend in [backend for backend in self._waiting if backend.module in sys.modules]:
            self._waiting.remove(backend)
            if backend.custodian:
                self._guide.add(backend.custodian(weakref.proxy(self)))
        given = [*((f"args[{n}]", arg) for n, arg in enumerate(args)), *kwargs.items()]
        reach = self._guide.reach(function, given)
        if self._suspect and (inspection := self._suspect[2]) and inspection.output:
            passed_on = {id(found.tensor) for found in reach.tensors}
            if any(id(found.tensor) in passed_on for found in inspection.bad[-1:]):
                self._convict(self._suspect[1], [self._suspect[0]], inspection)
        backends = self._registry.backends.values()
        modes = [b.modes for b in backends if b.modes and b not in self._waiting]
        before = Snapshot(reach, self._guide, self._habits)
        draws = Draws(reach, self._snapshot_of)
        return Call(function, given, args, kwargs, before, draws, [mode() for mode in modes])

    def _snapshot_of(self, item: object) -> Snapshot:
        with _aside():
            reach = Reach(self._guide).add([("next", item)], given=True)
            return Snapshot(reach, self._guide, Habits())

    def _check(self, call: Call, result: Any, doubt: Sign | None, caller: FrameType) -> None:
        custodians, inspection = self._guide.custodians, None
        counted = any(custodian.counts_steps for custodian in custodians)
        differentiated = any(custodian.differentiated for custodian in custodians)
        if not (counted and (differentiated or call.updates)):
            inspection = self._inspect(call, result, counted=counted)
            self._warn_if_blind(call, saw_anything=differentiated or inspection.saw_anything)
            returned = [found.tensor for found in inspection.returned.tensors]
            if not differentiated and any(c.awaits_backward(returned) for c in custodians):
                self._pending.append(call)
        loss = doubt or (inspection.loss if inspection and not differentiated else None)
        spoilt = inspection and (inspection.state or inspection.output)
        if (sign := loss or spoilt) is None:
            self._suspect = self._suspect if counted and not differentiated else None
            self._skips *= counted
            return None
        if doubt and counted and self._suspect and self._suspect[0] is not call:
            return None  # an earlier micro-batch's
        sign = sign if sign.line else replace(sign, line=(caller.f_code, caller.f_lineno))
        names = call.before.reach.names
        handles = bool(names & CHECKS) or any(c.may_skip(names) for c in custodians)
        if not (inspection and inspection.state):
            left_out = inspection and not (spoilt or doubt) and inspection.left_state_alone(names)
            handles = handles or bool(left_out) or may_handle(caller, self._guide.is_users)
        if not handles:
            return self._convict(sign, [call], inspection)
        if not (self._suspect and spoilt and self._suspect[2] and self._suspect[2].state):
            self._suspect = call, sign, inspection
        is_callers = call in self._pending and "backward" not in names
        if not (doubt and counted) and not is_callers:  # or a sentry learns what becomes of it
            self._skips, self._steps = self._skips + 1, self._steps + 1
            if self._skips >= (MOST_LAST_SKIPS if spoilt else MOST_SKIPS):
                suspect, sign, inspection = self._suspect
                self._convict(replace(sign, skips=self._skips), [suspect], inspection)
        return None

    def _inspect(self, call: Call, result: Any, *, counted: bool) -> Inspection:
        returned = Reach(self._guide).add([("result", result)], given=True)
        after = None if counted else self._guide.reach(call.function, call.given)
        return Inspection(call.before, returned, after, self._excused)

    def _warn_if_blind(self, call: Call, *, saw_anything: bool) -> None:
        self._blind = -1 if saw_anything or self._blind < 0 else self._blind + 1
        if self._blind == _BLIND_CALLS:
            name = getattr(call.function, "__name__", "the function")
            notice(f"ts.guard finds nothing to check in {name}; let it return its loss")

    def _suspects(self, running: Call | None) -> list[Call]:
        if self._suspect:
            return [self._suspect[0]]
        return [running] if running else list(reversed(self._pending))

    def _convict(self, sign: Sign, calls: list[Call], inspection: Inspection | None = None) -> None:
        """Raises, unless a replay shows that the values are meant."""
        counted = any(custodian.counts_steps for custodian in self._guide.custodians)
        step = self._steps if counted else self._calls - (self._running is None)
        names = inspection.names if inspection else []
        was_active, self._replaying, Guard.active = Guard.active, True, True
        try:
            Inquiry(self._guide, self._habits, self._registry, sign, step).hold(calls, names)
            self._excused.update(names)
        finally:
            self._replaying, Guard.active = False, was_active
            self._suspect, self._skips = None, 0
            self._pending.clear()


def _is_watched() -> bool:
    """Whether a run is on that stops at harm. It sees more than a guard does."""
    return Run.current is not None and not Run.current.settings.keep_going


@contextmanager
def _aside() -> Iterator[None]:
    """A run that only records must not take our copies and checks for the program's."""
    if (run := Run.current) is None:
        yield
        return
    busy, run.busy = run.busy, True
    try:
        yield
    finally:
        run.busy = busy
