"""Follows the user's frames that could not be instrumented, above all one that is running."""

import sys
from collections.abc import Callable, Iterator
from dis import opmap
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR
from threading import get_ident
from types import CodeType, FrameType
from typing import Any

import numpy as np

from tensorstep.core.capture.run import Clock, Run
from tensorstep.plugins.backends.numpy import interpreter
from tensorstep.plugins.backends.numpy.instructions import Follower
from tensorstep.plugins.backends.numpy.loading import Instrumenter, functions_made_by, is_generated
from tensorstep.plugins.backends.numpy.ops import Ops
from tensorstep.plugins.backends.numpy.rewrite import is_instrumented

_SUSPENDS = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR


class RunningFrames:
    """A trace function slows all Python code, so it rests wherever it can.

    That is in a loop of instrumented code, and, once a framework's model has run, in each call
    that a followed frame makes.
    """

    def __init__(self, run: Run, ops: Ops, instrumenter: Instrumenter) -> None:
        self._run = run
        self._ops = ops
        self._instrumenter = instrumenter
        self._opener: FrameType | None = None
        self._is_users: dict[str, bool] = {}
        self._resting = False
        self._left: tuple[FrameType, int] | None = None  # the caller and offset of a call at rest
        self._unprobed: list[str] = []  # functions that use NumPy, and that the opener will make

    def start(self, innermost: FrameType | None) -> None:
        """Follow the user's frame that opened the run."""
        frame = innermost
        while frame and not self._run.sources.is_users(frame.f_code.co_filename):
            frame = frame.f_back
        if frame and not self._wanted(frame):
            return  # it has probes already
        if sys.gettrace() is None and interpreter.SUPPORTED:
            if frame and self._follower(frame):
                self._opener = frame
            later = list(_defined_later(frame)) if frame else []
            inner = (code for outer in later for code in (outer, *functions_made_by(outer)))
            self._unprobed = [code.co_name for code in inner if frame and _names_numpy(code, frame)]
            sys.settrace(self._called)
            if not self._instrumenter.missed_some and not later:
                self._ops.loops.needs_tracing = self._switch
            return
        why = "another tracer is on" if sys.gettrace() else "on this Python"
        if frame:
            self._unseen(frame, why)
        if self._instrumenter.missed_some:
            self._run.gap(f"NumPy ops in functions with no matching source were not seen ({why})")

    def stop(self) -> None:
        self._come_back()
        self._resting = False
        if sys.gettrace() == self._called:
            sys.settrace(None)
        if frame := self._opener:
            frame.f_trace, frame.f_trace_opcodes, frame.f_trace_lines = None, False, True
        self._opener = None

    def _switch(self, needed: bool) -> None:
        if not needed and sys.gettrace() == self._called:
            self._resting = True
            sys.settrace(None)
        elif needed and self._resting and self._left is None and sys.gettrace() is None:
            self._resting = False
            for frame in filter(_is_followed, _outwards(sys._getframe())):
                frame.f_trace_opcodes = True  # newer Pythons have forgotten it
            sys.settrace(self._called)

    def _called(self, frame: FrameType, event: str, argument: object) -> Any:
        if self._is_users.get(frame.f_code.co_filename, True) and self._wanted(frame):
            return frame.f_trace if _is_followed(frame) else self._follower(frame)
        if self._run.clock is not Clock.LOOP:
            self._rest_in(frame)
        return None

    def _rest_in(self, innermost: FrameType) -> None:
        """Stop tracing until the program is back in the nearest frame that is followed."""
        callee = None
        for frame in _outwards(innermost):
            if _is_followed(frame):
                if callee:
                    self._left, callee.f_trace = (frame, frame.f_lasti), _Bell(self._returned)
                    self._switch(needed=False)
                break
            callee = callee if frame.f_code.co_flags & _SUSPENDS else frame
        else:
            if self._opener and _names_numpy(self._opener.f_code, self._opener):
                self._unseen(self._opener, "once the model ran")
            self.stop()
        if self._unprobed:
            names, self._unprobed = ", ".join(self._unprobed), []
            self._run.gap(f"NumPy ops in {names} may not have been seen (defined in the block)")

    def _returned(self) -> None:
        if self._left and get_ident() == self._run.thread:
            self._come_back()
            self._switch(needed=True)

    def _come_back(self) -> None:
        """A traceback keeps a callee's frame, so its caller may have gone on unseen."""
        if self._left:
            (frame, offset), self._left = self._left, None
            leaves_block = frame.f_code.co_code[frame.f_lasti] == opmap["WITH_EXCEPT_START"]
            if offset != frame.f_lasti and not leaves_block and _names_numpy(frame.f_code, frame):
                self._unseen(frame, "while it handled an error")

    def _wanted(self, frame: FrameType) -> bool:
        code = frame.f_code
        is_users = self._is_users[code.co_filename] = self._run.sources.is_users(code.co_filename)
        if not is_users or is_generated(code, frame.f_globals):
            return False
        return not self._instrumenter.covers(code) and not is_instrumented(code)

    def _follower(self, frame: FrameType) -> Any:
        if (layout := interpreter.layout_of(frame.f_code)) is None:
            self._unseen(frame, "its bytecode is unusual")
            return None
        frame.f_trace = Follower(self._ops, layout, frame).trace
        frame.f_trace_opcodes, frame.f_trace_lines = True, False
        return frame.f_trace

    def _unseen(self, frame: FrameType, why: str) -> None:
        where = f"{frame.f_code.co_name} of {self._run.sources.name(frame.f_code.co_filename)}"
        self._run.gap(f"NumPy ops written directly in {where} were not seen ({why})")


def _defined_later(frame: FrameType) -> Iterator[CodeType]:
    """The functions that it may yet make, which have no probes, and hand to other code."""
    return (c for c in functions_made_by(frame.f_code) if c.co_firstlineno >= frame.f_lineno)


def _names_numpy(code: CodeType, frame: FrameType) -> bool:
    return any(frame.f_globals.get(name) is np for name in code.co_names)


def _is_followed(frame: FrameType) -> bool:
    return type(getattr(frame.f_trace, "__self__", None)) is Follower


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


class _Bell:
    """Set as a frame's trace function, it rings when that frame has returned and is freed."""

    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring = ring

    def __call__(self, *event: object) -> None:
        pass

    def __del__(self) -> None:
        self._ring()
