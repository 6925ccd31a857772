"""One watched execution of a program. Backends report to it, and it tells the watches."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import partial
from time import perf_counter
from types import FrameType
from typing import TYPE_CHECKING, Any

from tensorstep.core.capture.imports import ImportWatcher
from tensorstep.core.capture.record import LiveSite, Op, Record, Value
from tensorstep.core.capture.settings import Settings
from tensorstep.core.capture.sites import Sites
from tensorstep.core.capture.tracer import Tracer
from tensorstep.core.capture.watch import Watch
from tensorstep.core.capture.window import BATCH, Window
from tensorstep.core.document import Document
from tensorstep.core.errors import TensorstepError, describe
from tensorstep.core.extensions import Backend
from tensorstep.core.model import Array, Role
from tensorstep.core.registry import Registry, notice
from tensorstep.core.session import Session, on_terminal
from tensorstep.core.source import Sources
from tensorstep.core.statistics import kinds_in, statistics
from tensorstep.core.verdict import HarmError, Outcome, Stop, Verdict

if TYPE_CHECKING:
    from tensorstep.core.capture.recorder import Recorder
    from tensorstep.core.trace.trace import Trace

_CHILDREN_UNSEEN = "ops in child processes were not seen"
_PROCESS_LAUNCHERS = {  # each is imported only when a process is started, and does not fork
    "multiprocessing.popen_spawn_posix",
    "multiprocessing.popen_spawn_win32",
    "multiprocessing.popen_forkserver",
    "joblib.externals.loky.backend.popen_loky_posix",
}
_MOST_GAPS = 50
_MOST_DEFERRED = 50_000


class Clock(IntEnum):
    """What ends a step. The highest one that the program has shown counts."""

    LOOP = 0
    MODEL_CALL = 1
    OPTIMIZER = 2


class Run:
    current: Run | None = None  # frameworks are patched for the whole process, so one is active

    def __init__(self, registry: Registry, settings: Settings) -> None:
        self.registry = registry
        self.settings = settings
        self.outcome = Outcome()
        self.session = Session(registry, run=self, script=settings.script)
        self.sources = Sources(embed=settings.embed_source)
        self.sites = Sites(self.sources, self._configure)
        self.imports = ImportWatcher()
        self.window = Window(settings.memory_budget)
        self.tracers: dict[str, Tracer] = {}
        self.watches: list[Watch] = []
        self.recorder: Recorder | None = None
        self.thread = threading.get_ident()
        self.busy = True  # set while what runs is not the program: backends then stand aside
        self.count = 0  # records so far
        self.step = 0
        self.clock = Clock.LOOP
        self.first_step_row = 0  # records before this one belong to step 0
        self.deferred: list[tuple[Tracer, Op, Sequence[Any]]] = []
        self.interacted = False
        self.signal: Stop | None = None  # what was raised to stop the program
        self._outer: tuple[Run, bool] | None = None
        self._shown: object = None
        self._step_start = 0
        self._began = perf_counter()
        self._snapshot: tuple[int, Trace] | None = None

    # Life cycle

    def start(self, outermost: FrameType | None) -> None:
        """Begin watching this thread. Stacks stop short of the frame `outermost`."""
        if Run.current is not None and Run.current.thread != self.thread:
            raise TensorstepError("tensorstep is already watching another thread")
        self.sites.outermost = outermost
        for watch in self.registry.collect("tensorstep_insert_watches", Watch, run=self):
            self.add(watch)
        if self.settings.output:
            from tensorstep.core.capture.recorder import Recorder

            self.recorder = Recorder(self.settings.output, self.settings, self.sources, self.alert)
            self._write(self.recorder.writer.begin)
        if outer := Run.current:
            outer.gap("a ts.watch or ts.record block was checked on its own")
            self._outer = outer, outer.busy
            outer.busy = True
        Run.current = self
        if hasattr(os, "register_at_fork"):
            _leave_forked_children(weakref.ref(self))
        self.imports.install()
        for launcher in _PROCESS_LAUNCHERS - sys.modules.keys():
            self.imports.when_imported(launcher, partial(self.gap, _CHILDREN_UNSEEN))
        for backend in self.registry.backends.values():
            self.imports.when_imported(backend.module, partial(self._attach, backend))
        self.registry.announce("tensorstep_run_start", run=self)
        self.busy = False

    def finish(self, error: BaseException | None = None) -> None:
        """Stop watching, let the listeners conclude, and complete the trace file."""
        if Run.current is not self:
            return
        try:
            self.settings.keep_going = True  # there is nothing left to stop
            self.settle()
            if isinstance(error, Exception):
                for name, tracer in self.tracers.items():
                    self._guarded(f"the {name} backend", partial(tracer.crashed, error))
        finally:
            self.detach()
        # What follows the last update is no step, unless the program was stopped in it.
        ended = self.clock is Clock.OPTIMIZER and not isinstance(error, Exception | Stop)
        self.outcome.steps = self.step + (self.count > self._step_start and not ended)
        self.tell("finish", error)
        self._close_batch()
        if recorder := self.recorder:
            self._write(partial(recorder.writer.write_outcome, self.outcome, finished=True))
            recorder.close()
        self._snapshot = None
        self.registry.announce("tensorstep_run_end", run=self)

    def detach(self) -> None:
        """Leave the program to itself."""
        self.busy = True
        self.imports.remove()
        if Run.current is self:
            Run.current = None
            for name, tracer in reversed(self.tracers.items()):
                self._guarded(f"the {name} backend", tracer.detach)
            if self._outer:
                Run.current, Run.current.busy = self._outer  # type: ignore[attr-defined]
        self.sites.outermost = None

    @property
    def traces_optimizers(self) -> bool:
        """Whether anyone needs an optimizer's ops. Checking its results is much cheaper."""
        looking = (w for w in self.watches if w.wants_every_output or w.before or w.pause)
        return self.recorder is not None or any(watch.optimizer for watch in looking)

    def traces_optimizer(self, key: object) -> bool:
        return self.traces_optimizers

    def add(self, watch: Watch) -> None:
        self._set_watches([*self.watches, watch])

    def remove(self, watch: Watch) -> None:
        self._set_watches([other for other in self.watches if other is not watch])

    # What backends report

    def record(
        self, site: LiveSite, slot: int, inputs: Sequence[Record], form: tuple[str, Any, str]
    ) -> Record:
        """A new tensor. Slot 0 begins a new execution of the site."""
        executions, window = site.executions, self.window
        if not slot:
            if len(window.open) >= BATCH and not self.deferred:
                self._close_batch(spare=BATCH // 4)  # the latest may not be complete yet
            executions[0] += 1
            self.outcome.ops += 1
        time = perf_counter() - self._began
        record = Record(self.count, site, slot, self.step, executions[0] - 1, inputs, form, time)
        self.count += 1
        window.open.append(record)
        if window.expired:
            window.expired.popleft().inputs = ()  # or a parameter would keep its whole history
        return record

    def before(self, op: Op) -> None:
        self.settle()
        for watch in op.site.watches:
            if watch.before:
                self._call(watch, watch.before, op)
            if watch.pause:
                self.pause()

    def after(self, op: Op, *, stored: bool = False) -> None:
        """An op has run, and the `kinds` of its outputs are known."""
        self.settle()
        for value in op.outputs if op.site.filed and not stored else ():
            if (array := value.array()) is not None:
                self.store(value.record, array)
        self._deliver(op)

    def store(self, record: Record, array: Array) -> int:
        """File a value, and return its kinds. Where no one else looks, this saves an Op."""
        try:
            if self.recorder:
                return self.recorder.take(record, array)
        except OSError as error:
            self._lose_file(error)
        return kinds_in(array)

    def defer(self, tracer: Tracer, op: Op, probes: Sequence[Any]) -> None:
        """An op whose checks, one probe per output, are read later with `tracer.resolve`."""
        self.deferred.append((tracer, op, probes))
        if len(self.deferred) >= _MOST_DEFERRED:
            self.settle()

    def settle(self) -> None:
        """Read the deferred checks, and deliver their ops in order."""
        if not self.deferred:
            return
        deferred, self.deferred = self.deferred, []
        busy, self.busy = self.busy, True
        try:
            found = {
                tracer: iter(
                    tracer.resolve([p for t, _, ps in deferred if t is tracer for p in ps])
                )
                for tracer in {tracer for tracer, _, _ in deferred}
            }
        finally:
            self.busy = busy
        for tracer, op, _ in deferred:
            for value in op.outputs:
                value.record.kinds = next(found[tracer])
        for _, op, _ in deferred:
            self._deliver(op)

    def tell(self, event: str, *arguments: object, **keywords: object) -> None:
        """Call this method of every Listener."""
        self.settle()
        for watch in self.watches:
            if watch.listener:
                self._call(watch, partial(getattr(watch.listener, event), *arguments, **keywords))

    def use_clock(self, clock: Clock) -> None:
        """The program has this way of counting steps. What lower clocks counted was step 0."""
        if clock > self.clock:
            self.clock, self.step, self.first_step_row, self._step_start = clock, 0, self.count, 0
            for record in self.window:
                record.step = 0

    def tick(self, clock: Clock) -> None:
        """A step ends, if this is the clock that counts."""
        if clock >= self.clock:
            self.use_clock(clock)
            self.settle()
            self._close_batch()
            self.step += 1
            self._step_start = self.count

    def value_of(self, candidate: object) -> Value | None:
        """The value, if this is a tensor of any backend."""
        self.settle()
        values = (tracer.value_of(candidate) for tracer in self.tracers.values())
        return next((value for value in values if value is not None), None)

    def gap(self, text: str) -> None:
        """Something was not seen, or ran differently. The closing line says so."""
        if text not in self.outcome.gaps and len(self.outcome.gaps) < _MOST_GAPS:
            self.outcome.gaps.append(text)

    def alert(self, text: str) -> None:
        """A gap that the user should hear of at once."""
        if text not in self.outcome.gaps:
            notice(text)
            self.outcome.gaps.append(text)

    # Findings and pauses

    def harm(self, verdict: Verdict) -> None:
        """Report certain harm, and stop the program unless it is to keep going."""
        self.outcome.verdict = verdict
        self.stop(verdict, HarmError(verdict, str(self.session.render(verdict))))

    def stop(self, finding: object, signal: Stop) -> None:
        """Show a finding that is in the outcome, open the debugger, and raise the signal."""
        self._snapshot = None
        if self.recorder:
            self._write(partial(self.recorder.writer.write_outcome, self.outcome, finished=False))
        if self.settings.show:
            self.settings.show(self.session.render(finding))
            self._shown = finding
        if not self.settings.keep_going:
            self.pause()
            self.signal = signal
            raise signal

    def pause(self) -> None:
        """Give the frontend its turn, if there is a script or someone to type."""
        frontend = self.settings.frontend
        if frontend and (self.session.script is not None or on_terminal()):
            self.interacted = True
            busy, self.busy = self.busy, True
            try:
                self._guarded("the frontend", partial(self.session.interact, frontend))
            finally:
                self.busy = busy

    def ending(self) -> Document:
        """What is left to say at the end: a verdict that was not shown, and the closing line."""
        verdict = self.outcome.verdict
        late = self.session.render(verdict).blocks if verdict and verdict is not self._shown else ()
        return Document([*late, *self.session.render(self.outcome).blocks], alarm=bool(verdict))

    def snapshot(self) -> Trace:
        """The run so far: its trace file if it has one, or else what it holds in memory."""
        from tensorstep.core.capture.snapshot import snapshot

        if self._snapshot is None or self._snapshot[0] != self.count:
            self.settle()
            if self.recorder:
                self._close_batch()
            trace = snapshot(self)
            self._snapshot = self.count, trace
        return self._snapshot[1]

    # Internals

    def _attach(self, backend: Backend) -> None:
        def attach() -> None:
            self.tracers[backend.name] = backend.attach(self)

        if threading.get_ident() != self.thread:
            self.alert(f"{backend.name} is not checked: another thread imported it")
        else:
            self._guarded(f"the {backend.name} backend", attach)

    def _guarded(self, who: str, action: Callable[[], object]) -> None:
        try:
            action()
        except Exception as error:
            self.alert(f"{who} failed and is switched off: {describe(error)}")

    def _set_watches(self, watches: list[Watch]) -> None:
        self.watches = watches
        for site in list(self.sites):
            self._configure(site)

    def _configure(self, site: LiveSite) -> None:
        site.watches = [w for w in self.watches if self._call(w, w.matches, site)]
        # What an allocation holds is old memory, and not the program's.
        site.listed = site.role is not Role.ALLOCATE and self.settings.lists(site.tensor_name(0))
        site.before = any(watch.before or watch.pause for watch in site.watches)
        site.filed = site.listed and self.settings.output is not None
        site.watched = any(watch.wants_every_output for watch in site.watches)
        site.after = site.filed or site.watched

    def _deliver(self, op: Op) -> None:
        suspicious = _is_suspicious(op)
        for watch in op.site.watches:
            if watch.suspicious and not suspicious:
                continue
            if watch.summarise or watch.keep:
                self._keep(watch, op)
            if watch.observer:
                for value in op.outputs:
                    self._call(watch, watch.observer, value)
            if watch.after:
                self._call(watch, watch.after, op)

    def _keep(self, watch: Watch, op: Op) -> None:
        for value in op.outputs:
            if (array := value.array()) is not None:
                if watch.summarise:
                    value.record.stats = statistics(array)
                if watch.keep and value.record.array is None:
                    self.window.keep(value.record, array)

    def _call(self, watch: Watch, callback: Callable[..., object], *arguments: object) -> object:
        busy, self.busy = self.busy, True
        try:
            return callback(*arguments)
        except Exception as error:
            if watch in self.watches:
                owner = self.registry.owner(watch)
                self.alert(
                    f"{watch.name} of {owner} failed and is off from here: {describe(error)}"
                )
                self.remove(watch)
            return None
        finally:
            self.busy = busy or Run.current is not self

    def _close_batch(self, spare: int = 0) -> None:
        batch = self.window.close(self.step, spare)
        if self.recorder:
            self._write(partial(self.recorder.flush, batch, self.first_step_row))

    def _write(self, action: Callable[[], object]) -> None:
        try:
            action()
        except Exception as error:
            self._lose_file(error)

    def _lose_file(self, error: Exception) -> None:
        if recorder := self.recorder:
            self.recorder = None
            recorder.close()
            cause = getattr(error, "strerror", None) or describe(error)
            self.alert(f"recording stopped in step {self.step} ({cause}); checking goes on")


def _is_suspicious(op: Op) -> bool:
    for value in op.outputs:
        record = value.record
        if record.kinds:
            return True
        for source in record.inputs:
            if source.taint is not None:
                return True
    return False


def _leave_forked_children(reference: weakref.ref[Run]) -> None:
    def in_parent() -> None:
        if (run := reference()) and Run.current is run:
            run.gap(_CHILDREN_UNSEEN)

    def in_child() -> None:
        if (run := reference()) and Run.current is run:
            run.recorder = None
            run.detach()

    os.register_at_fork(after_in_parent=in_parent, after_in_child=in_child)
