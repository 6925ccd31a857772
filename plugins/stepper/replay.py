"""Moves a cursor through a trace, in either direction."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from copy import copy
from dataclasses import fields
from functools import cached_property

import numpy as np

from tensorstep.core.errors import NotRecordedError, TensorstepError
from tensorstep.core.filter import Filter
from tensorstep.core.model import NAN, NON_FINITE, Array, Tensor
from tensorstep.core.session import Session
from tensorstep.core.trace.columns import Columns
from tensorstep.core.trace.trace import Tensors, Trace, TraceTensor
from tensorstep.core.verdict import Place
from tensorstep.core.wording import counted
from tensorstep.plugins.stepper import goals
from tensorstep.plugins.stepper.breakpoints import Breakpoint
from tensorstep.plugins.stepper.mover import Breakpoints, Mover, Steps, reason_for
from tensorstep.plugins.stepper.ops import Ops
from tensorstep.plugins.stepper.position import Position, at_site


class Replay(Mover):
    """The cursor is on an op, whose outputs are in view. Until it is moved, so is everything."""

    def __init__(self, session: Session, trace: Trace, breakpoints: Breakpoints) -> None:
        self.ops = Ops(trace)
        self.breakpoints = breakpoints
        self.cursor: int | None = None
        self.has_run_out = False  # whether the last move found nothing to stop at
        self._session = session
        self._reasons: list[str] = []
        self._candidates: dict[Breakpoint, Array] = {}
        self._view: tuple[int, Trace] | None = None
        self._undecided = 0

    def __call__(self) -> Trace:
        """The trace as far as the cursor."""
        if self.cursor is None:
            return self.ops.trace
        if self._view is None or self._view[0] != self.cursor:
            self._view = self.cursor, _cut(self.ops.trace, int(self.ops.ends[self.cursor]))
        return self._view[1]

    def position(self) -> Position:
        ops = self.ops
        if self.cursor is None:
            hint = "`step` and `cont` begin at the first op, `back` and `reverse-cont` at the last"
            return Position("the trace ends", int(ops.steps[-1]) if len(ops) else 0, [hint])
        first = (outputs := ops.outputs(self.cursor))[0]
        frame = first.site.frame
        lines = ops.trace.source.get(frame.file, {}) if frame else {}
        source = [(frame.line, lines[frame.line])] if frame and frame.line in lines else []
        when = first.step, first.execution
        return at_site("at", first.site, *when, self._reasons, first.inputs, outputs, source)

    def step(self, times: int) -> Position:
        ahead = self._beyond(self.ops.stops, 1)
        return self._move(1, int(ahead[times - 1]) if len(ahead) >= times else None)

    def back(self, times: int) -> Position:
        behind = self._beyond(self.ops.stops, -1)
        return self._move(-1, int(behind[times - 1]) if len(behind) >= times else None)

    def next_line(self) -> Position:
        if self.cursor is None:
            return self.step(1)
        return self._pursue(goals.next_line(self.ops.site(self.cursor), self._step(self.cursor)))

    def out_of_module(self) -> Position:
        if self.cursor is None:
            raise TensorstepError("the cursor is on no op yet; `step` goes to the first one")
        return self._pursue(goals.out_of(self.ops.site(self.cursor), self._step(self.cursor)))

    def cont(self, target: Breakpoint | None, direction: int = 1) -> Position:
        if target is None:
            return self._move(direction, None)
        if (goal := self._hit(target, direction, None)) is None:
            trace, way = self.ops.trace, "later" if direction > 0 else "earlier"
            why = target.why_unmatched(trace.sites, int(self.ops.steps.max(initial=0)))
            fits = len(self._candidates[target]) and not target.undecided
            raise TensorstepError(
                f"no {way} op matches {target.name!r}{'' if fits else f': {why}'}"
            )
        return self._move(direction, goal, target.name)

    def run_steps(self, steps: Steps) -> Position:
        ops, goal, reason = self.ops, None, "the step has ended"
        ahead = self._beyond(np.arange(len(ops)), 1)
        if steps.times and len(ahead):
            goal = int(ahead[ops.steps[ahead] < self._step(ahead[0]) + steps.times][-1])
        if steps.filter:
            asked = ahead[ops.trace.rows_where(steps.sites)[ops.starts[ahead]]]
            asked = self._screened(asked if goal is None else asked[asked <= goal], steps.filter)
            if (found := next(self._passing(asked, steps.filter, steps.tensors), None)) is not None:
                goal, reason = found, f"a tensor passed {steps.filter.name}"
        self._session.opening = [steps.listing] if steps.listing else []
        return self._move(1, goal, reason, breaking=not steps.unwatched)

    def to_birth(self) -> Position:
        """Follow a NaN or Inf back along its operands, to the op that did not get it from them."""
        trace = self.ops.trace
        if (tensor := self._spoilt()) is None:
            raise TensorstepError("there is no NaN or Inf here to follow back")
        start, kinds = tensor, NAN if tensor.kinds & NAN else NON_FINITE
        if self.cursor == self.ops.of_row(tensor.row) and not _sources(tensor, kinds):
            kinds = NON_FINITE  # it is where Inf became NaN, so go on with the Inf
        while sources := _sources(tensor, kinds):
            tensor = TraceTensor(trace, min(sources))
        known = len(tensor.inputs) and not _sources(tensor, NON_FINITE)
        fine = "its operands were finite" if known else "it began here"
        if _sources(tensor, NON_FINITE):
            fine = "Inf became NaN here; `reverse-cont` follows the Inf"
        reason = fine if tensor == start else f"followed back from {start.name}: {fine}"
        return self._move(-1, self.ops.of_row(tensor.row), reason, breaking=False)

    @property
    def is_on_bad_value(self) -> bool:
        return self._spoilt() is not None

    def _spoilt(self) -> TraceTensor | None:
        trace = self.ops.trace
        if self.cursor is not None:
            return next((t for t in self.ops.outputs(self.cursor) if t.kinds & NON_FINITE), None)
        if trace.outcome is None:  # a dump tells only by its values
            latest = (TraceTensor(trace, row) for row in reversed(range(trace.columns.count)))
            return next((tensor for tensor in latest if tensor.kinds & NON_FINITE), None)
        if not trace.stopped:
            return None
        rows = [np.flatnonzero(trace.columns["kinds"] & kinds) for kinds in (NAN, NON_FINITE)]
        return next((TraceTensor(trace, int(found[-1])) for found in rows if len(found)), None)

    def _step(self, op: int) -> int:
        return int(self.ops.steps[op])

    def _beyond(self, ops: Array, direction: int) -> Array:
        """Those past the cursor, the nearest first."""
        here = self._paused_after() if self.cursor is None and direction < 0 else self.cursor
        if here is None:
            return ops[::direction]
        if direction > 0:
            return ops[np.searchsorted(ops, here, "right") :]
        return ops[: np.searchsorted(ops, here)][::-1]

    def _paused_after(self) -> int | None:
        """The op that a live program has just run. A move back begins there."""
        run = self._session.run
        if not (run and run.paused and (op := run.paused.op) and op.outputs):
            return None
        tensor = self.ops.trace.at(Place.of(op.outputs[0]))
        return self.ops.of_row(tensor.row) if tensor else None

    def _pursue(self, goal: goals.Goal) -> Position:
        ahead = map(int, self._beyond(self.ops.stops, 1))
        return self._move(
            1, next((o for o in ahead if goal(self.ops.site(o), self._step(o))), None)
        )

    def _move(
        self, direction: int, goal: int | None, reason: str = "", *, breaking: bool = True
    ) -> Position:
        """Go to this op, or to the end; or to a breakpoint on the way."""
        if not len(self.ops) or not len(self.ops.stops):
            raise TensorstepError("the trace holds no op")
        hits = {
            watch: op
            for watch in (self.breakpoints.numbered.values() if breaking else ())
            if isinstance(watch, Breakpoint) and watch.enabled
            if (op := self._hit(watch, direction, goal)) is not None
        }
        end = len(self.ops) - 1 if direction > 0 else int(self.ops.stops[0])
        stops = [*hits.values(), *([] if goal is None else [goal])]
        self.cursor = min(stops, key=lambda op: op * direction, default=end)
        self._reasons = [reason] * bool(reason and self.cursor == goal)
        for watch in (watch for watch, op in hits.items() if op == self.cursor):
            self._reasons.append(reason_for(self.breakpoints, watch))
            watch.hits += 1
            if watch.temporary:
                self.breakpoints.discard(watch)
        self.has_run_out = not stops
        if not stops:
            self._reasons.append(f"the {'end' if direction > 0 else 'start'} of the trace")
        if self._undecided:
            self._reasons.append(f"{counted(self._undecided, 'tensor')} could not be asked")
        self._undecided = 0
        return self.position()

    def _hit(self, watch: Breakpoint, direction: int, limit: int | None) -> int | None:
        test = watch.spec.test(self._session)
        if watch not in self._candidates:
            self._candidates[watch] = self._screened(self._ops_of(watch), test)
        ahead = self._beyond(self._candidates[watch], direction)
        if limit is not None:
            ahead = ahead[: np.searchsorted(ahead * direction, limit * direction, "right")]
        before = self._undecided
        found = next(self._passing(ahead, test, watch.spec.wants), None)
        watch.undecided += self._undecided - before
        return found

    def _ops_of(self, watch: Breakpoint) -> Array:
        ops, spec = self.ops, watch.spec
        chosen = ops.trace.rows_where(spec.matches)[ops.starts]
        chosen &= (ops.steps >= spec.steps.start) & (ops.steps < min(spec.steps.stop, 1 << 32))
        if not spec.is_region:
            return np.flatnonzero(chosen)
        inside, steps = chosen[ops.stops], ops.steps[ops.stops]
        enters = inside & ~np.append(False, inside[:-1] & (steps[1:] == steps[:-1]))
        if enters.any():
            numbers: dict[Hashable, int] = {None: 0}
            by_site = [numbers.setdefault(spec.entry(s), len(numbers)) for s in ops.trace.sites]
            entries = np.array(by_site)[ops.trace.columns["site"][ops.starts[ops.stops]]]
            enters |= inside & (entries > 0) & (entries == entries[enters][np.cumsum(enters) - 1])
        return ops.stops[enters]  # type: ignore[no-any-return]

    def _screened(self, ops: Array, test: Filter | None) -> Array:
        """Without the ops that the trace's columns rule out."""
        if test is None or test.screen is None or not len(ops):
            return ops
        possible = np.logical_or(*test.screen(self.ops.trace))
        return ops[np.logical_or.reduceat(possible, self.ops.starts)[ops]]

    def _passing(
        self, ops: Iterable[int], test: Filter | None, wanted: Callable[[Tensor], bool]
    ) -> Iterator[int]:
        for op in ops:
            for tensor in filter(wanted, self.ops.outputs(op)):
                try:
                    if test is None or test.passes(tensor):
                        yield int(op)
                except NotRecordedError:
                    self._undecided += 1


def _sources(tensor: TraceTensor, kinds: int) -> list[int]:
    inputs: Tensors = tensor.inputs
    return [source.row for source in inputs if source.row < tensor.row and source.kinds & kinds]


def _cut(trace: Trace, count: int) -> Trace:
    """The first rows of a trace, of the same class, without the edges that lead past them."""

    def column(name: str) -> Array:
        if name not in ("inputs", "input_count"):
            return trace.columns[name][:count]
        owners = np.repeat(np.arange(count), trace.columns["input_count"][:count])
        inputs = trace.columns["inputs"][: len(owners)]
        inside = inputs < count
        return inputs[inside] if name == "inputs" else np.bincount(owners[inside], minlength=count)

    view = copy(trace)
    for name in vars(trace).keys() - {field.name for field in fields(trace)}:
        if isinstance(getattr(type(trace), name, None), cached_property):
            delattr(view, name)
    view.columns, view.stopped = Columns(count, column), True
    return view
