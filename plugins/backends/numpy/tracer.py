"""Attaches to the user's code, and detaches without a trace."""

import sys
from types import CodeType

from tensorstep.core.capture.record import Op, Record, Value
from tensorstep.core.capture.run import Run
from tensorstep.core.capture.tracer import Tracer
from tensorstep.core.model import Array
from tensorstep.plugins.backends.numpy import probes
from tensorstep.plugins.backends.numpy.loading import Instrumenter
from tensorstep.plugins.backends.numpy.ops import Ops
from tensorstep.plugins.backends.numpy.plainness import PLAIN
from tensorstep.plugins.backends.numpy.running import RunningFrames


class NumpyTracer(Tracer):
    def __init__(self, run: Run) -> None:
        self._run = run
        self._instrumenter = Instrumenter(run)
        self._ops = Ops(run, self._instrumenter)
        self._running = RunningFrames(run, self._ops, self._instrumenter)
        self._outer, probes.active = probes.active, self._ops
        if self._outer is None:
            PLAIN.reset()
        run.imports.revise.append(self._instrumenter.revise)
        if not run.settings.launched:
            self._instrumenter.swap_loaded()
            self._running.start(sys._getframe())

    def detach(self) -> None:
        probes.active = self._outer
        self._running.stop()
        self._ops.arrays.clear()
        if not self._run.settings.launched or self._run.detached:
            self._instrumenter.restore_all()

    def crashed(self, error: BaseException) -> None:
        """An op that began on the line which raised, and never ended, is the one that raised."""
        pending, raised_at = self._ops.unfinished, self._run.sources.raised_at(error.__traceback__)
        if pending and pending.site and pending.site.frame == raised_at:
            self._run.tell(
                "failed", Op(pending.site, self._ops.operands_of(pending, sys._getframe())), error
            )

    def recognise(self, array: Array) -> Value | None:
        return self._ops.arrays.origin_of(array)

    def live(self, record: Record) -> Value | None:
        return self._ops.arrays.live(record)

    def prepare(self, code: CodeType, source: bytes) -> CodeType:
        return self._instrumenter.module(code, source)
