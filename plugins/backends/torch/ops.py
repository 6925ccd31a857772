"""Reports each op that reaches the dispatcher."""

import math
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from tensorstep.core.capture.record import LiveSite, Op, Preserved, Record, Value
from tensorstep.core.capture.run import Run
from tensorstep.core.capture.watch import Watch
from tensorstep.core.errors import describe
from tensorstep.core.model import NON_FINITE, UNCHECKED, Array, Role
from tensorstep.plugins.backends.torch import held, private
from tensorstep.plugins.backends.torch.collectives import Collectives
from tensorstep.plugins.backends.torch.late import LateValue
from tensorstep.plugins.backends.torch.places import Places
from tensorstep.plugins.backends.torch.plans import Plan, plan_for
from tensorstep.plugins.backends.torch.records import Records
from tensorstep.plugins.backends.torch.values import SUMMABLE, TorchValue, array_of, dense
from tensorstep.plugins.backends.torch.workers import watch_workers

_NO_KEYWORDS: dict[str, Any] = {}
_NOT_TENSORS = frozenset([int, float, bool, str, type(None), torch.dtype])
_WORTH_A_COPY = 1 << 16  # elements, of an operand that an op overwrites


class Ops(private.Mode):  # type: ignore[no-untyped-call]
    """Most ops are routine: they read finite tensors, make finite ones, and nobody looks on.

    Those get a record and a check, and nothing else is built for them.
    """

    def __init__(self, run: Run, places: Places, records: Records) -> None:
        super().__init__()
        self.spoilt_in_place: Callable[[TorchValue], None] = lambda value: None
        self._run = run
        self._places = places
        self._records = records
        self._collectives = Collectives(run, places, records)
        self._plans: dict[int, Plan] = {}
        self._turn = threading.RLock()
        self._writing: set[LiveSite] = set()  # the sites of in-place ops whose checks are deferred

    def suspend(self) -> None:
        self._records.allowance.operands = 0  # what is written out of sight would pass for one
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
                parts = self._prepare(plan, site, args, kwargs, frame) if inputs is None else None
            except Exception as error:
                self._give_up(plan, error)
                return plan.call(*args, **kwargs)
            try:
                result = plan.call(*args, **kwargs)
            except Exception as error:
                self._run.tell("failed", Op(site, self._operands(plan, args, frame)), error)
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise
            try:
                if inputs is None or not self._conclude_routine(plan, site, inputs, args, result):
                    for index, (part, operands) in enumerate(parts or [(args, None)]):
                        made = result[index] if plan.each and result is not None else result
                        self._conclude(plan, site, part, kwargs, operands, made)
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
            operands = _preserved(operands, [result], lambda value: False)
            self._run.after(Op(site, operands, values), stored=True)
            if plan.writes:
                self.spoilt_in_place(values[0])
        return True

    def _operands(self, plan: Plan, args: Any, frame: FrameType | None) -> list[Value | float]:
        found = (
            self._records.value(operand, frame) if isinstance(operand, Tensor) else operand
            for operand in plan.operands(args)
        )
        return [operand for operand in found if operand is not None]

    def _prepare(
        self, plan: Plan, site: LiveSite, args: Any, kwargs: Any, frame: FrameType | None
    ) -> list[tuple[Any, list[Value | float] | None]]:
        """The arguments and operands of the op, or of each op that a foreach op stands for."""

        def worth_a_copy(value: TorchValue) -> bool:
            small = plan.fragile and value.tensor.numel() <= _WORTH_A_COPY
            return not self._records.deferring and (small or value.record.taint is not None)

        parts = _split(args) if plan.each else [args]
        read = [self._operands(plan, part, frame) for part in parts]
        if site.before:  # once, since the parts run as one
            self._run.before(Op(site, [operand for operands in read for operand in operands]))
        return [
            (part, _preserved(operands, plan.written(part, kwargs), worth_a_copy))
            for part, operands in zip(parts, read, strict=True)
        ]

    def _conclude(
        self,
        plan: Plan,
        site: LiveSite,
        args: Any,
        kwargs: Any,
        operands: list[Value | float] | None,
        result: Any,
    ) -> None:
        records, written = self._records, plan.written(args, kwargs)
        if operands is None:
            operands = _preserved(self._operands(plan, args, None), written, lambda value: False)
        if plan.reads_out:
            if operands and isinstance(value := operands[0], Value):
                if value.kinds & UNCHECKED:  # the program has just waited for the device itself
                    self._run.settle()
                if value.record.taint:
                    self._run.tell("escaped", value)
            return
        results = result if isinstance(result, list | tuple) else [result]
        fresh = [t for t in results if isinstance(t, Tensor) and not any(t is w for w in written)]
        if plan.role is not Role.ENTER:  # an output that has a record is a view of an operand
            fresh = [tensor for tensor in fresh if not records.known(tensor)]
        if any(tensor.is_mkldnn for tensor in fresh):
            self._run.gap("mkldnn tensors were not checked")
        outputs = [plain for tensor in fresh + written if (plain := dense(tensor)) is not None]
        if not outputs or (plan.role is Role.ALLOCATE and not outputs[0].numel()):
            return
        if written and private.is_view(written[0]):
            self._places.wrote_into_view(site)
        values = records.report(
            self._in_its_role(plan, site, args, outputs[0]),
            operands,
            outputs,
            in_place=bool(written) or plan.role is Role.ENTER,
            kinds=UNCHECKED if plan.role is Role.ALLOCATE else None,
            route=partial(_route, plan, args, kwargs) if plan.role is Role.MOVE else None,
        )
        if written and plan.role is not Role.ENTER:
            if values[-1].kinds & NON_FINITE:
                self.spoilt_in_place(values[-1])
            elif values[-1].kinds and site not in self._writing:
                if not self._writing:
                    self._run.add(
                        Watch(after=self._wrote, suspicious=True, name="checking updates")
                    )
                self._writing.add(site)

    def _wrote(self, op: Op) -> None:
        value = op.outputs[-1] if op.site in self._writing else None
        if isinstance(value, LateValue) and value.kinds and (tensor := value.alive()) is not None:
            self.spoilt_in_place(TorchValue(value.record, tensor))

    def _in_its_role(self, plan: Plan, site: LiveSite, args: Any, output: Tensor) -> LiveSite:
        if plan.name in ("eq", "ne"):  # which is how isfinite is spelt
            is_check = args[0] is args[1] or (isinstance(args[1], float) and math.isinf(args[1]))
            return self._places.variant(site, Role.CHECK) if is_check else site
        if plan.name == "to" and args[0].dtype in SUMMABLE and not output.is_floating_point():
            return self._places.variant(site, Role.DECIDE)
        return site

    def _give_up(self, plan: Plan, error: Exception) -> None:
        self._run.alert(f"torch's {plan.name} could not be checked ({describe(error)[:200]})")


def _holds_nothing(shape: Sequence[Any]) -> bool:
    return any(type(length) is int and not length for length in shape)  # it may be symbolic


def _preserved(
    operands: list[Value | float], written: list[Any], copy: Callable[[TorchValue], bool]
) -> list[Value | float]:
    """The operands, with those that the op overwrites set aside."""
    return [
        Preserved(x, copy=copy(x))
        if isinstance(x, TorchValue) and any(x.tensor is target for target in written)
        else x
        for x in operands
    ]


def _split(args: Sequence[Any]) -> list[list[Any]]:
    """A foreach op as the ops that it stands for."""
    count = len(args[0])
    is_each = [isinstance(arg, list | tuple) and len(arg) == count for arg in args]
    return [
        [arg[index] if each else arg for arg, each in zip(args, is_each, strict=True)]
        for index in range(count)
    ]


def _route(plan: Plan, args: Any, kwargs: Any, stand_ins: Sequence[Array]) -> Array | None:
    """Move the stand-ins as the op moved its floating-point operands."""
    remaining = list(stand_ins)

    def swap(arg: Any, position: int) -> Any:
        if isinstance(arg, list | tuple):
            return [swap(item, -1) for item in arg]
        if isinstance(arg, Tensor):
            stand_in = remaining.pop(0)
            return torch.from_numpy(stand_in) if arg.is_floating_point() else arg
        is_operand = position in plan.numbers and isinstance(arg, int | float)
        return float(remaining.pop(0)) if is_operand else arg

    if plan.first or plan.name in ("sort", "topk") or "out" in kwargs:
        return None
    try:
        moved = plan.call(*(swap(arg, position) for position, arg in enumerate(args)), **kwargs)
    except (RuntimeError, IndexError):
        return None
    return array_of(moved)
