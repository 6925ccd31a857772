"""One watched execution of a program. Backends report to it, and it tells the watches."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Sequence
from enum import IntEnum
from functools import partial
from time import perf_counter
from types import FrameType
from typing import TYPE_CHECKING, Any

from tensorstep.core.capture.children import note_children
from tensorstep.core.capture.deferred import MOST_DEFERRED, Deferred, read_checks
from tensorstep.core.capture.delivery import Delivery
from tensorstep.core.capture.imports import ImportWatcher
from tensorstep.core.capture.pausing import Exit, Pause, give_turn, halt, stop
from tensorstep.core.capture.record import LiveSite, Op, Record, Value
from tensorstep.core.capture.settings import Settings
from tensorstep.core.capture.sites import Sites
from tensorstep.core.capture.tracer import Tracer
from tensorstep.core.capture.watch import Watch, is_naming
from tensorstep.core.capture.window import BATCH, Window
from tensorstep.core.document import Document
from tensorstep.core.errors import TensorstepError, describe
from tensorstep.core.extensions import Backend
from tensorstep.core.faults import explain
from tensorstep.core.model import Array
from tensorstep.core.registry import Registry, notice
from tensorstep.core.session import Session
from tensorstep.core.source import Sources
from tensorstep.core.statistics import kinds_in
from tensorstep.core.verdict import HarmError, Outcome, Stop, Verdict

if TYPE_CHECKING:
    from tensorstep.core.capture.recorder import Recorder
    from tensorstep.core.trace.trace import Trace

_MOST_GAPS = 50


class Clock(IntEnum):
    """What ends a step. The highest one that the program has shown counts."""

    LOOP = 0
    MODEL_CALL = 1
    OPTIMIZER = 2


class Run:
    current: Run | None = None  # frameworks are patched for the whole process, so one is active
    released = False  # whether the user has detached from the program, and no run has begun since

    def __init__(self, registry: Registry, settings: Settings) -> None:
        self.registry = registry
        self.settings = settings
        self.outcome = Outcome()
        self.session = Session(registry, run=self, script=settings.script)
        self.sources = Sources(embed=settings.embed_source)
        self._delivery = Delivery(self)
        self.sites = Sites(self.sources, self._delivery.configure)
        self.imports = ImportWatcher()
        self.window = Window(settings.memory_budget)
        self.tracers: dict[str, Tracer] = {}
        self.recorder: Recorder | None = None
        self.thread = threading.get_ident()
        self.busy = True  # set while what runs is not the program: backends then stand aside
        self.count = 0  # records so far
        self.step = 0
        self.clock = Clock.LOOP
        self.first_step_row = 0  # records before this one belong to step 0
        self.deferred: list[Deferred] = []
        self.paused: Pause | None = None
        self.interacted = False  # whether the debugger has opened at a finding
        self.detached = False  # whether the user has let the program run on unwatched
        self.finished = False
        self.replaced: set[int] = set()  # the records that the user gave other elements
        self.abandon: Callable[[], None] | None = None  # ends a program on a thread of its own
        self.signal: Stop | None = None  # what was raised to stop the program
        self._outer: tuple[Run, bool] | None = None
        self._due: Watch | None = None
        self._shown: object = None
        self._step_start = 0
        self._began = perf_counter()
        self._snapshot: tuple[int, Trace] | None = None

    # Life cycle

    def start(self, outermost: FrameType | None, *, lent: bool = False) -> None:
        """Begin watching this thread. Stacks stop short of the frame `outermost`.

        `lent` is set where another thread has handed over its work, and has called `inherit`.
        """
        if Run.current and not lent:
            Run.current.require_own_thread()
        self.sites.outermost = outermost
        for watch in self.registry.collect("tensorstep_insert_watches", Watch, run=self):
            self._guarded(f"{watch.name} of {self.registry.owner(watch)}", partial(self.add, watch))
        if self.settings.output:
            from tensorstep.core.capture.recorder import Recorder

            self.recorder = Recorder(self.settings.output, self.settings, self.sources, self.alert)
            self._write(self.recorder.writer.begin)
        if not lent:
            self.inherit()
        if outer := Run.current:
            outer.gap("a ts.watch, ts.record or ts.debug was checked on its own")
            self._outer = outer, outer.busy
            outer.busy = True
        Run.current, Run.released = self, False
        self.imports.install()
        note_children(self)
        for backend in self.registry.backends.values():
            self.imports.when_imported(backend.module, partial(self._attach, backend))
        self.registry.announce("tensorstep_run_start", run=self)
        for absence in self.registry.absences():
            self.gap(absence)
        self.busy = False

    def require_own_thread(self) -> None:
        if self.thread != threading.get_ident():
            remedy = "; close the run of ts.debug first" if self.abandon else ""
            raise TensorstepError(f"tensorstep is already watching another thread{remedy}")

    def inherit(self) -> None:
        """Take on the active run's lasting watches. A run that was there only for them ends."""
        if outer := Run.current:
            self.exchange((), [watch for watch in outer.watches if watch.lasting])
            if outer.settings.ambient and outer.settings.frontend is None:
                outer.finish(Stop())

    def finish(self, error: BaseException | None = None) -> None:
        """Stop watching, let the listeners conclude, and complete the trace file."""
        if (inner := Run.current) and inner is not self and inner.abandon and inner._outer:
            inner.abandon()
        if self.finished or (Run.current is not self and not self.detached):
            return
        self.finished = True
        if self.detached or isinstance(error, Exit):
            error = Stop()  # the program's own end was not seen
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
        for site in self.sites:  # the program's tensors keep their records, and so these
            site.watches = ()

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

    def let_go(self, gap: str) -> None:
        """The user lets the program run on unwatched. The run is finished when the program is."""
        self.gap(gap)
        self.detached = True
        self._close_batch()
        self.exchange([watch for watch in self.watches if watch.pauses or watch.hold], ())
        self.window.values.expire(self.count)
        self.detach()

    # Watches

    @property
    def watches(self) -> list[Watch]:
        return self._delivery.watches

    def add(self, watch: Watch) -> None:
        self.exchange((), [watch])

    def remove(self, watch: Watch) -> None:
        self.exchange([watch], ())

    def exchange(self, removed: Sequence[Watch], added: Sequence[Watch]) -> None:
        """Change several watches at once, since each change takes time for every site."""
        for watch in added:
            watch.added(self)
        self._delivery.set([*(watch for watch in self.watches if watch not in removed), *added])

    def refresh(self) -> None:
        """A watch has changed what it wants."""
        self._delivery.set(self.watches)

    def traces_optimizer(self, key: Hashable) -> bool:
        """Whether anyone needs the ops of the step that the optimizer of this `key` now begins."""
        return self.recorder is not None or self._delivery.wants_optimizer(key)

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
        self._delivery.before(op)

    def after(self, op: Op, *, stored: bool = False) -> None:
        """An op has run, and the `kinds` of its outputs are known.

        `stored` is set by a backend that files and holds its values itself.
        """
        self.settle()
        site, keeper = op.site, self.window.values
        for value in op.outputs if not stored and (site.filed or keeper.on) else ():
            if site.after and (array := value.array()) is not None:
                if site.filed:
                    self.store(value.record, array)
                if keeper.on and value.record.array is None:
                    keeper.copy(value.record, array)
        self._delivery.after(op)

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
        self.deferred.append(Deferred(tracer, op, probes))
        if len(self.deferred) >= MOST_DEFERRED:
            self.settle()

    def settle(self) -> None:
        """Read the deferred checks, and deliver their ops in order."""
        if not self.deferred:
            return
        deferred, self.deferred = self.deferred, []
        busy, self.busy = self.busy, True
        try:
            read_checks(deferred)
        finally:
            self.busy = busy
        for entry in deferred:
            self._delivery.after(entry.op, late=True)

    def tell(self, event: str, *arguments: object, **keywords: object) -> None:
        """Call this method of every Listener."""
        self.settle()
        self._delivery.tell(event, *arguments, **keywords)

    def use_clock(self, clock: Clock) -> None:
        """The program has this way of counting steps. What lower clocks counted was step 0."""
        if clock > self.clock:
            self.clock, self.step, self.first_step_row, self._step_start = clock, 0, self.count, 0
            for record in self.window:
                record.step = 0
            self.tell("step_began")

    def tick(self, clock: Clock) -> None:
        """A step ends, if this is the clock that counts."""
        if clock >= self.clock:
            self.use_clock(clock)
            self.tell("step_ended")
            self._close_batch()
            self.window.values.expire(self._step_start)
            self.step += 1
            self._step_start = self.count
            self.tell("step_began")

    def value_of(self, candidate: object) -> Value | None:
        """The value, if this is a tensor of any backend."""
        self.settle()
        values = (tracer.value_of(candidate) for tracer in self.tracers.values())
        return next((value for value in values if value is not None), None)

    def gap(self, text: str) -> None:
        """Something was not seen, or ran differently. The closing line says so."""
        if text not in self.outcome.gaps and len(self.outcome.gaps) < _MOST_GAPS:
            self.outcome.gaps.append(text)

    def other_thread_ran(self) -> None:
        """A backend has noticed ops on a thread that is not watched."""
        if not (self.abandon and self.paused):  # the caller of ts.debug is no part of the program
            self.gap("ops on other threads were not seen")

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

    def stop(self, finding: object, signal: Stop, op: Op | None = None) -> None:
        """Show a finding that is in the outcome, open the debugger, and raise the signal.

        The program goes on instead if the user says so.
        """
        self._snapshot = None
        if self.recorder:
            self._write(partial(self.recorder.writer.write_outcome, self.outcome, finished=False))
        if self.settings.show:
            self.settings.show(self.session.render(finding))
            self._shown = finding
        if not self.settings.keep_going:
            stop(self, Pause(op, finding=finding), signal)

    def pause(self, pause: Pause | None = None) -> bool:
        """Give the frontend its turn. True if a command has told the program to go on."""
        return give_turn(self, pause or Pause())

    def halt(self, pause: Pause) -> None:
        """Pause as a breakpoint does: unless it is told to go on, the program is quit."""
        halt(self, pause)

    def pause_soon(self, reason: str) -> None:
        """Pause at the next op. A signal handler or another thread may call this."""
        if self._due is None:
            self._due = Watch(lambda site: not is_naming(site), pause=True, name=reason)
            self.add(self._due)

    @property
    def pause_is_due(self) -> bool:
        return self._due is not None

    def take_due_pause(self) -> None:
        """Any pause is the one that was asked for."""
        if due := self._due:
            self._due = None
            self.remove(due)

    def resume(self, *, detached: bool = False) -> None:
        """End the frontend's turn, and let the program go on."""
        if self.paused:
            self.paused.resumed = self.session.done = True
            self.paused.detached = detached

    def forget_snapshot(self) -> None:
        self._snapshot = None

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
            self.alert(f"{who} failed and is switched off: {explain(error)}")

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
