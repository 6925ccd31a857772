"""The half of a run that backends report to: records, ops, steps and gaps."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from time import perf_counter
from typing import TYPE_CHECKING, Any

from tensorstep.core.capture.deferred import MOST_DEFERRED, Deferred, read_checks
from tensorstep.core.capture.record import LiveSite, Op, Record
from tensorstep.core.capture.settings import Settings
from tensorstep.core.capture.tracer import Tracer
from tensorstep.core.capture.window import BATCH, Window
from tensorstep.core.faults import notice
from tensorstep.core.model import Array
from tensorstep.core.statistics import kinds_in
from tensorstep.core.verdict import Outcome

if TYPE_CHECKING:
    from tensorstep.core.capture.delivery import Delivery
    from tensorstep.core.capture.filing import Filing

_MOST_GAPS = 50


class Clock(IntEnum):
    """What ends a step. The highest one that the program has shown counts."""

    LOOP = 0
    MODEL_CALL = 1
    OPTIMIZER = 2


class Ledger:
    def __init__(self, settings: Settings, delivery: Delivery, filing: Filing) -> None:
        self.settings = settings
        self.filing = filing
        self.outcome = Outcome()
        self.window = Window(settings.memory_budget)
        self.busy = True  # set while what runs is not the program: backends then stand aside
        self.count = 0  # records so far
        self.step = 0
        self.clock = Clock.LOOP
        self.first_step_row = 0  # records before this one belong to step 0
        self.deferred: list[Deferred] = []
        self._delivery = delivery
        self._step_start = 0
        self._began = perf_counter()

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
            if recorder := self.filing.recorder:
                return recorder.take(record, array)
        except OSError as error:
            self.filing.lose(error)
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
        if event != "model_called":  # which needs no checks, and would stall a device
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

    def gap(self, text: str) -> None:
        """Something was not seen, or ran differently. The closing line says so."""
        if text not in self.outcome.gaps and len(self.outcome.gaps) < _MOST_GAPS:
            self.outcome.gaps.append(text)

    def alert(self, text: str) -> None:
        """A gap that the user should hear of at once."""
        if text not in self.outcome.gaps:
            notice(text)
            self.outcome.gaps.append(text)

    def _close_batch(self, spare: int = 0) -> None:
        self.filing.flush(self.window.close(self.step, spare))
