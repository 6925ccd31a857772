"""Follows the user's frames that could not be instrumented, above all one that is running."""

import sys
from types import FrameType
from typing import Any

import numpy as np

from tensorstep.core.capture.run import Clock, Run
from tensorstep.plugins.backends.numpy import interpreter
from tensorstep.plugins.backends.numpy.loading import Instrumenter, functions_made_by, is_generated
from tensorstep.plugins.backends.numpy.ops import Ops
from tensorstep.plugins.backends.numpy.probes import Probe, is_plain, is_plain_call
from tensorstep.plugins.backends.numpy.rewrite import is_instrumented


class RunningFrames:
    """A trace function slows all Python code, so it is dropped once a framework's model runs."""

    def __init__(self, run: Run, ops: Ops, instrumenter: Instrumenter) -> None:
        self._run = run
        self._ops = ops
        self._instrumenter = instrumenter
        self._frames: list[FrameType] = []
        self._is_users: dict[str, bool] = {}
        self._resting = False

    def start(self, innermost: FrameType | None) -> None:
        """Follow the user's frame that opened the run."""
        frame = innermost
        while frame and not self._run.sources.is_users(frame.f_code.co_filename):
            frame = frame.f_back
        if frame and not self._wanted(frame):
            return  # it has probes already
        if sys.gettrace() is None and interpreter.SUPPORTED:
            if frame and self._follower(frame):
                self._frames.append(frame)
            sys.settrace(self._called)
            if not self._instrumenter.missed_some and not (frame and _defines_more(frame)):
                self._ops.loops.needs_tracing = self._switch
            return
        why = "another tracer is on" if sys.gettrace() else "on this Python"
        if frame:
            self._unseen(frame, why)
        if self._instrumenter.missed_some:
            self._run.gap(f"NumPy ops in functions with no matching source were not seen ({why})")

    def stop(self) -> None:
        self._resting = False
        if sys.gettrace() == self._called:
            sys.settrace(None)
        for frame in self._frames:
            frame.f_trace, frame.f_trace_opcodes, frame.f_trace_lines = None, False, True
        self._frames = []

    def _switch(self, needed: bool) -> None:
        """Time goes into loops, and one that reaches only instrumented code needs no tracing."""
        if not needed and sys.gettrace() == self._called:
            self._resting = True
            sys.settrace(None)
        elif needed and self._resting and sys.gettrace() is None:
            self._resting = False
            for frame in self._frames:
                frame.f_trace_opcodes = True  # newer Pythons have forgotten it
            sys.settrace(self._called)

    def _called(self, frame: FrameType, event: str, argument: object) -> Any:
        if self._run.clock is not Clock.LOOP:
            for opener in self._frames:
                if any(opener.f_globals.get(name) is np for name in opener.f_code.co_names):
                    self._unseen(opener, "once the model ran")
            self.stop()
        elif self._is_users.get(frame.f_code.co_filename, True) and self._wanted(frame):
            return frame.f_trace or self._follower(frame)
        return None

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
        frame.f_trace = _Follower(self._ops, layout, frame).trace
        frame.f_trace_opcodes, frame.f_trace_lines = True, False
        return frame.f_trace

    def _unseen(self, frame: FrameType, why: str) -> None:
        where = f"{frame.f_code.co_name} of {self._run.sources.name(frame.f_code.co_filename)}"
        self._run.gap(f"NumPy ops written directly in {where} were not seen ({why})")


def _defines_more(frame: FrameType) -> bool:
    """Whether it may yet make a function, which has no probes, and hand it to other code."""
    return any(code.co_firstlineno >= frame.f_lineno for code in functions_made_by(frame.f_code))


class _Follower:
    """The trace function of one frame. It does for an instruction what a probe does."""

    def __init__(self, ops: Ops, layout: interpreter.Layout, frame: FrameType) -> None:
        self._ops = ops
        self._read = interpreter.Slots(frame, layout.size).read
        self._operations = layout.operations
        loops = [loop for loop in layout.loops if loop.start > frame.f_lasti]
        self._loops = [a for a in loops if not any(b.start < a.start < b.stop for b in loops)]
        self._loop: range | None = None
        self._quiet = range(0)  # offsets at which no iteration begins or ends
        self._fresh = False  # an iteration has begun, but may be only the test that ends the loop
        self._probe = Probe()
        self._open: interpreter.Operation | None = None

    def trace(self, frame: FrameType, event: str, argument: object) -> None:
        """Runs before every instruction, so most calls must do next to nothing."""
        offset = frame.f_lasti if event == "opcode" else -1
        if operation := self._open:
            if offset == operation.offset:
                return
            self._open = None
            if offset == operation.done:
                [result] = self._read(operation.result) or [None]
                self._ops.end(self._probe, result, frame)
        if offset not in self._quiet and event != "exception":
            self._count_loops(offset)
        if operation := self._operations.get(offset):
            items = self._read(operation.slots)
            if not self._is_plain(operation, items) and (call := operation.make(*items)):
                self._ops.begin(self._probe, call, frame)
                self._open = self._probe.pending and operation

    def _is_plain(self, operation: interpreter.Operation, items: list[Any]) -> bool:
        if operation.container is not None:
            return not issubclass(type(items[operation.container]), np.ndarray)
        following = self._ops.arrays.following
        return is_plain(*items[:2]) or (not following and is_plain_call(items[0], items[1:]))

    def _count_loops(self, offset: int) -> None:
        loops = self._ops.loops
        if self._loop and offset not in self._loop:
            self._loop = None
            loops.leave()
        if not self._loop:
            self._loop = next((loop for loop in self._loops if offset in loop), None)
            if self._loop:
                loops.enter()
                self._fresh = True
        if self._loop and offset == self._loop.start:
            self._fresh = True
        elif self._loop and self._fresh:
            self._fresh = False
            loops.iterate()
        within = self._loop and not self._fresh
        self._quiet = self._loop[1:] if self._loop and within else range(0)
