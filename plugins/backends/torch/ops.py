"""Reports each op that reaches the dispatcher."""

import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from tensorstep.core.capture.record import LiveSite, Op, Record, Value
from tensorstep.core.capture.reporter import give_up_on
from tensorstep.core.capture.run import Run
from tensorstep.plugins.backends.torch import held, private
from tensorstep.plugins.backends.torch.collectives import Collectives
from tensorstep.plugins.backends.torch.particulars import Particulars, preserved
from tensorstep.plugins.backends.torch.places import Places
from tensorstep.plugins.backends.torch.plans import Plan, plan_for
from tensorstep.plugins.backends.torch.queueing import is_from_earlier_kernel
from tensorstep.plugins.backends.torch.records import Records
from tensorstep.plugins.backends.torch.values import TorchValue
from tensorstep.plugins.backends.torch.workers import watch_workers

_NO_KEYWORDS: dict[str, Any] = {}
_NOT_TENSORS = frozenset([int, float, bool, str, type(None), torch.dtype])


class Ops(private.Mode):  # type: ignore[no-untyped-call]
    """Most ops are routine: they read finite tensors, make finite ones, and nobody looks on.

    Those get a record and a check, and nothing else is built for them.
    """

    def __init__(self, run: Run, places: Places, records: Records) -> None:
        super().__init__()
        self.particulars = Particulars(run, places, records)
        self._run = run
        self._places = places
        self._records = records
        self._collectives = Collectives(run, places, records)
        self._plans: dict[int, Plan] = {}
        self._turn = threading.RLock()

    def suspend(self) -> None:
        if self.active:
            watch_workers(None)
        super().suspend()

    def resume(self) -> None:
        watch_workers(self._run)
        super().resume()

    def has_met(self, op: Any) -> bool:
        return id(op) in self._plans

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        plan = self._plans.get(id(op)) or self._plans.setdefault(id(op), plan_for(op))
        kwargs = kwargs or _NO_KEYWORDS
        if types and any(map(private.dispatches_itself, types)) and not private.other_modes():
            return NotImplemented  # let the subclass run it on plain tensors, which we then see
        if plan.writes and self._records.keeper.held:  # also for writes made at the prompt
            held.preserve(self._records.keeper, self._records.key, plan.written(args, kwargs))
        if plan.meets_constants and not _NOT_TENSORS.isdisjoint(map(type, args)):
            args = private.with_numbers_wrapped(op, args)
        # Each device runs its part of a backward pass on a thread of its own.
        locked = self._records.deferring and self._places.context.passes and self._turn.acquire()
        try:
            if self._run.busy:
                return plan.call(*args, **kwargs)
            try:
                frame: FrameType | None = sys._getframe(1)
            except ValueError:  # one of those threads
                frame = None
            if plan.communicates:
                return self._collectives.call(plan, args, kwargs, frame)
            if plan.name == "copy_" and self._collectives.is_completed_by(*args[:2]):
                return plan.call(*args, **kwargs)
            if plan.passive or (plan.name == "empty" and _holds_nothing(args[0])):
                self._places.view(plan, frame)
                return plan.call(*args, **kwargs)
            try:
                site = self._places.site(plan, frame)
                inputs = self._routine_inputs(plan, site, args)
                if inputs is None:
                    parts = self.particulars.prepare(plan, site, args, kwargs, frame)
            except Exception as error:
                self._give_up(plan, error)
                return plan.call(*args, **kwargs)
            try:
                result = plan.call(*args, **kwargs)
            except Exception as error:
                self._failed(plan, site, args, frame, error)
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise
            try:
                if inputs is None:
                    self.particulars.conclude(plan, site, parts, kwargs, result)
                elif not self._conclude_routine(plan, site, inputs, args, result):
                    self.particulars.conclude(plan, site, [(args, None)], kwargs, result)
            except Exception as error:
                self._give_up(plan, error)
            return result
        finally:
            if locked:
                self._turn.release()

    def _routine_inputs(self, plan: Plan, site: LiveSite, args: Any) -> list[Record] | None:
        """The records of the operands; None if this op takes more care."""
        if not plan.routine or site.before or site.watched or self._records.deferring:
            return None
        key, inputs = self._records.key, []
        try:
            for arg in args[1:] if plan.first else args:
                if type(arg) in _NOT_TENSORS:
                    continue
                if type(arg) is not list:
                    inputs.append(arg.untyped_storage().__dict__[key])
                elif arg and type(arg[0]) not in _NOT_TENSORS:
                    inputs += [item.untyped_storage().__dict__[key] for item in arg]
                elif arg and arg[0] is None:
                    return None
        except (KeyError, AttributeError, RuntimeError):
            return None
        for record in inputs:
            if record.taint is not None:
                return None
        return inputs

    def _conclude_routine(
        self, plan: Plan, site: LiveSite, inputs: list[Record], args: Any, result: Any
    ) -> bool:
        """False, with nothing done, if the result is not routine after all."""
        if plan.reads_out:
            return True
        outputs = (result,) if type(result) is not tuple else [t for t in result if t is not None]
        try:
            for tensor in outputs:
                if type(tensor) is not Tensor and not plan.writes:  # as DTensor's planning makes
                    return False
                storage = tensor.untyped_storage()
                whole = tensor.nbytes == storage.nbytes() if plan.writes else not storage.__dict__
                if not whole or not tensor.is_cpu or tensor.is_nested or not storage.data_ptr():
                    return False
        except (AttributeError, RuntimeError):
            return False
        if plan.writes and private.is_view(result):
            self._places.wrote_into_view(site)
        add, kinds = self._records.add, 0
        made: list[Record] = []
        for tensor in outputs:
            made.append(record := add(site, len(made), inputs, tensor, None))
            kinds |= record.kinds
        if kinds:
            sources = iter(inputs)
            operands: list[Value | float] = [
                TorchValue(next(sources), x) if isinstance(x, Tensor) else x
                for x in plan.operands(args)
            ]
            values = list(map(TorchValue, made, outputs))
            self._run.after(Op(site, preserved(operands, [result]), values), stored=True)
            if plan.writes:
                self.particulars.spoilt_in_place(values[0])
        return True

    def _failed(
        self, plan: Plan, site: LiveSite, args: Any, frame: FrameType | None, error: Exception
    ) -> None:
        """Checking a new operand may fail as the op did, as when memory has run out."""
        if not is_from_earlier_kernel(error):
            with suppress(RuntimeError):
                operands = self.particulars.operands(plan, args, frame)
                self._run.tell("failed", Op(site, operands), error)

    def _give_up(self, plan: Plan, error: Exception) -> None:
        give_up_on(self._run, f"torch's {plan.name}", error)


def _holds_nothing(shape: Sequence[Any]) -> bool:
    return any(type(length) is int and not length for length in shape)  # it may be symbolic
