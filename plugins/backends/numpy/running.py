"""Follows the user's frames that could not be instrumented, above all one that is running."""

import sys
from types import FrameType
from typing import Any

import numpy as np

from tensorstep.core.capture.run import Clock, Run
from tensorstep.plugins.backends.numpy import interpreter
from tensorstep.plugins.backends.numpy.loading import Instrumenter
from tensorstep.plugins.backends.numpy.ops import Ops
from tensorstep.plugins.backends.numpy.probes import Probe
from tensorstep.plugins.backends.numpy.rewrite import is_instrumented


class RunningFrames:
    """A trace function slows all Python code, so it is dropped once a framework's model runs."""

    def __init__(self, run: Run, ops: Ops, instrumenter: Instrumenter) -> None:
        self._run = run
        self._ops = ops
        self._instrumenter = instrumenter
        self._frames: list[FrameType] = []
        self._is_users: dict[str, bool] = {}

    def start(self, innermost: FrameType | None) -> None:
        """Follow the user's frame that opened the run."""
        frame = innermost
        while frame and not self._wanted(frame):
            if self._run.sources.is_users(frame.f_code.co_filename):
                return
            frame = frame.f_back
        if sys.gettrace() is None and interpreter.SUPPORTED:
            if frame and self._follower(frame):
                self._frames.append(frame)
            sys.settrace(self._called)
        elif frame:
            self._unseen(frame, "another tracer is on" if sys.gettrace() else "on this Python")

    def stop(self) -> None:
        if sys.gettrace() == self._called:
            sys.settrace(None)
        for frame in self._frames:
            frame.f_trace, frame.f_trace_opcodes, frame.f_trace_lines = None, False, True
        self._frames = []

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
        return is_users and not self._instrumenter.covers(code) and not is_instrumented(code)

    def _follower(self, frame: FrameType) -> "_Follower | None":
        if (layout := interpreter.layout_of(frame.f_code)) is None:
            self._unseen(frame, "its bytecode is unusual")
            return None
        follower = frame.f_trace = _Follower(self._ops, layout, frame.f_lasti)
        frame.f_trace_opcodes, frame.f_trace_lines = True, False
        return follower

    def _unseen(self, frame: FrameType, why: str) -> None:
        where = f"{frame.f_code.co_name} of {self._run.sources.name(frame.f_code.co_filename)}"
        self._run.gap(f"NumPy ops written directly in {where} were not seen ({why})")


class _Follower:
    """The trace function of one frame. It does for an instruction what a probe does."""

    def __init__(self, ops: Ops, layout: interpreter.Layout, start: int) -> None:
        self._ops = ops
        self._operations = layout.operations
        loops = [loop for loop in layout.loops if loop.start > start]
        self._loops = [a for a in loops if not any(b.start < a.start < b.stop for b in loops)]
        self._loop: range | None = None
        self._fresh = False  # an iteration has begun, but may be only the test that ends the loop
        self._probe = Probe()
        self._open: interpreter.Operation | None = None

    def __call__(self, frame: FrameType, event: str, argument: object) -> "_Follower":
        offset = frame.f_lasti if event == "opcode" else -1
        if (operation := self._open) and offset != operation.offset:
            self._open = None
            if offset == operation.done and self._probe.pending is not None:
                slot = operation.result
                result = None if slot is None else interpreter.read(frame, range(slot, slot + 1))[0]
                self._ops.end(self._probe, result, frame)
        if event != "exception":
            self._count_loops(offset)
        if not self._open and (operation := self._operations.get(offset)):
            self._open = operation
            if call := operation.make(*interpreter.read(frame, operation.slots)):
                self._ops.begin(self._probe, call, frame)
        return self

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
