"""The ops that are not routine: each is reported with its operands, and what it overwrote."""

import math
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from torch import Tensor

from tensorstep.core.capture.record import LiveSite, Op, Preserved, Value
from tensorstep.core.capture.run import Run
from tensorstep.core.capture.watch import Watch
from tensorstep.core.model import NON_FINITE, UNCHECKED, Role
from tensorstep.plugins.backends.torch import private
from tensorstep.plugins.backends.torch.late import LateValue
from tensorstep.plugins.backends.torch.places import Places
from tensorstep.plugins.backends.torch.plans import Plan
from tensorstep.plugins.backends.torch.records import Records
from tensorstep.plugins.backends.torch.routes import route_of
from tensorstep.plugins.backends.torch.values import SUMMABLE, TorchValue, dense

Part = tuple[Any, list[Value | float] | None]  # arguments, and the operands if they were taken

_WORTH_A_COPY = 1 << 16  # elements, of an operand that an op overwrites


class Particulars:
    def __init__(self, run: Run, places: Places, records: Records) -> None:
        self.spoilt_in_place: Callable[[TorchValue], None] = lambda value: None
        self._run = run
        self._places = places
        self._records = records
        self._writing: set[LiveSite] = set()  # the sites of in-place ops whose checks are deferred

    def operands(self, plan: Plan, args: Any, frame: FrameType | None) -> list[Value | float]:
        found = (
            self._records.value(operand, frame) if isinstance(operand, Tensor) else operand
            for operand in plan.operands(args)
        )
        return [operand for operand in found if operand is not None]

    def prepare(
        self, plan: Plan, site: LiveSite, args: Any, kwargs: Any, frame: FrameType | None
    ) -> list[Part]:
        """The arguments and operands of the op, or of each op that a foreach op stands for."""

        def worth_a_copy(value: TorchValue) -> bool:
            small = plan.fragile and value.tensor.numel() <= _WORTH_A_COPY
            return not self._records.deferring and (small or value.record.taint is not None)

        parts = _split(args) if plan.each else [args]
        read = [self.operands(plan, part, frame) for part in parts]
        if site.before:  # once, since the parts run as one
            self._run.before(Op(site, [operand for operands in read for operand in operands]))
        if plan.asserts and self._records.deferring:
            self._records.queue.before_assertion(Op(site, read[0]))
        return [
            (part, preserved(operands, plan.written(part, kwargs), worth_a_copy))
            for part, operands in zip(parts, read, strict=True)
        ]

    def conclude(
        self, plan: Plan, site: LiveSite, parts: list[Part], kwargs: Any, result: Any
    ) -> None:
        for index, (args, operands) in enumerate(parts):
            made = result[index] if plan.each and result is not None else result
            self._conclude_part(plan, site, args, kwargs, operands, made)

    def _conclude_part(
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
            operands = preserved(self.operands(plan, args, None), written)
        if plan.reads_out:
            if operands and isinstance(value := operands[0], Value):
                if value.kinds & UNCHECKED:  # the program has just waited for the device itself
                    self._run.settle()
                if value.record.taint:
                    self._run.tell("escaped", value)
            return
        fresh = [t for t in plan.results(args, result) if not any(t is w for w in written)]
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
            route=route_of(plan, args, kwargs),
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


def preserved(
    operands: list[Value | float],
    written: list[Any],
    copy: Callable[[TorchValue], bool] = lambda value: False,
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
