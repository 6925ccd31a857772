"""Reports each op that reaches the dispatcher."""

import math
import sys
from collections.abc import Sequence
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from tensorstep.core.capture.record import LiveSite, Op, Preserved, Record, Value
from tensorstep.core.capture.run import Run
from tensorstep.core.capture.tracer import Tracer
from tensorstep.core.errors import describe
from tensorstep.core.model import UNCHECKED, Array, Role
from tensorstep.plugins.backends.torch import private
from tensorstep.plugins.backends.torch.places import Places
from tensorstep.plugins.backends.torch.plans import Plan, plan_for
from tensorstep.plugins.backends.torch.values import (
    DTYPE_NAMES,
    SUMMABLE,
    TorchValue,
    array_of,
    dense,
    kinds_of,
    probe,
)

_NO_KEYWORDS: dict[str, Any] = {}
_WORTH_A_COPY = 1 << 16  # elements


class Ops:
    """A tensor's record hangs on its storage, which its views share and which outlives no use."""

    def __init__(self, run: Run, tracer: Tracer) -> None:
        self.places = Places(run)
        self.spoilt_in_place: Any = None  # called with each value that a write made non-finite
        self.deferring = run.settings.defer_checks
        self._run = run
        self._tracer = tracer
        self._plans: dict[int, Plan] = {}
        self._token = object()  # tells this run's records from an earlier run's

    def dispatch(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        plan = self._plans.get(id(op)) or self._plans.setdefault(id(op), plan_for(op))
        kwargs = kwargs or _NO_KEYWORDS
        if self._run.busy:
            return plan.call(*args, **kwargs)
        if types and any(map(private.dispatches_itself, types)) and not private.other_modes():
            return NotImplemented  # let the subclass run it on plain tensors, which we then see
        frame = sys._getframe(1).f_back
        if plan.passive:
            self.places.view(plan, frame)
            return plan.call(*args, **kwargs)
        try:
            site = self.places.site(plan, frame)
            parts = (
                [self._prepare(plan, site, part, kwargs, frame) for part in _split(args)]
                if plan.each
                else [self._prepare(plan, site, args, kwargs, frame)]
            )
        except Exception as error:
            self._give_up(plan, error)
            return plan.call(*args, **kwargs)
        try:
            result = plan.call(*args, **kwargs)
        except Exception as error:
            self._run.tell("failed", Op(site, parts[0][0] if parts else ()), error)
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        try:
            for index, (operands, written, part) in enumerate(parts):
                made = result[index] if plan.each and isinstance(result, list | tuple) else result
                self._conclude(plan, site, operands, written, made, part, kwargs)
        except Exception as error:
            self._give_up(plan, error)
        return result

    def record_on(self, tensor: Tensor) -> Record | None:
        token, record = getattr(tensor.untyped_storage(), "tensorstep", (None, None))
        return record if token is self._token else None

    def value(self, tensor: Tensor, frame: FrameType | None = None) -> TorchValue | None:
        """The value of a tensor. One that was made out of sight enters the run here."""
        if (plain := dense(tensor)) is None:
            return None
        if (record := self.record_on(plain)) is None:
            site = self.places.entry(frame)
            [record] = self.report(site, (), [plain], in_place=True)
        return TorchValue(record, plain)

    def report(
        self,
        site: LiveSite,
        operands: Sequence[Value | float],
        outputs: Sequence[Tensor],
        *,
        in_place: bool = False,
        kinds: int | None = None,
        route: Any = None,
    ) -> list[Record]:
        """Record an op's outputs, check them unless `kinds` is known, and tell who wants to know."""
        run = self._run
        inputs = [operand.record for operand in operands if isinstance(operand, Value)]
        deferred = (self.deferring or not outputs[0].is_cpu) and not site.after
        self.deferring |= deferred
        wanted, beneath, records = site.after, None, []
        for slot, tensor in enumerate(outputs):
            storage = tensor.untyped_storage()
            device = "cpu" if tensor.is_cpu else str(tensor.device)
            record = run.record(
                site, slot, inputs, (DTYPE_NAMES[tensor.dtype], tensor.shape, device)
            )
            if not tensor.is_contiguous() or (in_place and tensor.storage_offset()):
                record.layout = tensor.stride(), tensor.storage_offset()
            if in_place and tensor.nbytes < storage.nbytes() and (older := self.record_on(tensor)):
                beneath = older
                record.inputs = inputs if older in inputs else [*inputs, older]
                wanted = wanted or older.taint is not None
            storage.tensorstep = self._token, record  # type: ignore[attr-defined]
            if kinds is not None or not deferred:
                record.kinds = kinds_of(tensor) if kinds is None else kinds
                wanted = wanted or bool(record.kinds)
            records.append(record)
        if deferred:
            numbers = [Value(x.record) if isinstance(x, Value) else x for x in operands]
            op = Op(site, numbers, [Value(record) for record in records], beneath)
            probes = [probe(tensor) if kinds is None else kinds for tensor in outputs]
            run.defer(self._tracer, op, probes)
        elif wanted or any(record.taint is not None for record in inputs):
            run.after(Op(site, operands, list(map(TorchValue, records, outputs)), beneath, route))
        return records

    def _prepare(
        self, plan: Plan, site: LiveSite, args: Any, kwargs: dict[str, Any], frame: FrameType | None
    ) -> tuple[list[Value | float], list[Tensor], Any]:
        operands: list[Value | float] = []
        for operand in plan.operands(args):
            if not isinstance(operand, Tensor):
                operands.append(operand)
            elif value := self.value(operand, frame):
                operands.append(value)
        if site.before:
            self._run.before(Op(site, operands))
        written = plan.written(args, kwargs) if plan.writes else []
        for index, value in enumerate(operands) if written else ():
            if isinstance(value, TorchValue) and any(value.tensor is target for target in written):
                small = plan.fragile and value.tensor.numel() <= _WORTH_A_COPY
                copy = not self.deferring and (small or value.record.taint is not None)
                operands[index] = Preserved(value, copy=copy)
        return operands, written, args

    def _conclude(
        self,
        plan: Plan,
        site: LiveSite,
        operands: list[Value | float],
        written: list[Tensor],
        result: Any,
        args: Any,
        kwargs: dict[str, Any],
    ) -> None:
        if plan.reads_out:
            self._run.settle()
            if operands and isinstance(value := operands[0], Value) and value.record.taint:
                self._run.tell("escaped", value)
            return
        results = result if isinstance(result, list | tuple) else [result]
        fresh = [t for t in results if isinstance(t, Tensor) and not any(t is w for w in written)]
        outputs = [plain for t in fresh if (plain := self._readable(t)) is not None]
        if plan.role is not Role.ENTER:  # an output that has a record is a view of an operand
            outputs = [tensor for tensor in outputs if self.record_on(tensor) is None]
        outputs += [plain for t in written if (plain := self._readable(t)) is not None]
        if not outputs:
            return
        if written and private.is_view(written[0]):
            self.places.wrote_into_view(site)
        site = self._in_its_role(plan, site, args, outputs[0])
        route = partial(_route, plan, args, kwargs) if plan.role is Role.MOVE else None
        kinds = UNCHECKED if plan.role is Role.ALLOCATE else None
        in_place = bool(written) or plan.role is Role.ENTER
        records = self.report(site, operands, outputs, in_place=in_place, kinds=kinds, route=route)
        if written and records[-1].kinds and plan.role is not Role.ENTER:
            self.spoilt_in_place(TorchValue(records[-1], outputs[-1]))

    def _readable(self, tensor: Tensor) -> Tensor | None:
        plain = dense(tensor)
        if plain is None and tensor.is_mkldnn:
            self._run.gap("mkldnn tensors were not checked")
        return plain

    def _in_its_role(self, plan: Plan, site: LiveSite, args: Any, output: Tensor) -> LiveSite:
        if plan.name in ("eq", "ne") and (args[0] is args[1] or _is_infinity(args[1])):
            return self.places.variant(site, Role.CHECK)  # how isfinite is spelt
        if plan.name == "to" and args[0].dtype in SUMMABLE and not output.is_floating_point():
            return self.places.variant(site, Role.DECIDE)
        return site

    def _give_up(self, plan: Plan, error: Exception) -> None:
        self._run.alert(f"torch's {plan.name} could not be checked ({describe(error)[:200]})")


def _is_infinity(number: object) -> bool:
    return isinstance(number, float) and math.isinf(number)


def _split(args: Sequence[Any]) -> list[list[Any]]:
    """A foreach op as the ops that it stands for."""
    count = len(args[0])
    is_each = [isinstance(arg, list | tuple) and len(arg) == count for arg in args]
    return [
        [arg[index] if each else arg for arg, each in zip(args, is_each, strict=True)]
        for index in range(count)
    ]


def _route(
    plan: Plan, args: Any, kwargs: dict[str, Any], stand_ins: Sequence[Array]
) -> Array | None:
    """Move the stand-ins as the op moved its floating-point operands."""
    remaining = list(stand_ins)

    def swap(arg: Any, position: int) -> Any:
        if isinstance(arg, list | tuple):
            return [swap(item, -1) for item in arg]
        if isinstance(arg, Tensor):
            stand_in = remaining.pop(0)
            return torch.from_numpy(stand_in) if arg.is_floating_point() else arg
        return (
            float(remaining.pop(0))
            if position in plan.numbers and isinstance(arg, int | float)
            else arg
        )

    if plan.first or plan.name in ("sort", "topk") or "out" in kwargs:
        return None
    try:
        moved = plan.call(*(swap(arg, position) for position, arg in enumerate(args)), **kwargs)
    except (RuntimeError, IndexError):
        return None
    return array_of(moved)
