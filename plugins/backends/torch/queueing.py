"""Ops on a device wait here until their checks are read, so that none stalls the device."""

from collections.abc import Iterable, Sequence
from functools import partial

from torch import Tensor

from tensorstep.core.capture.record import LiveSite, Op, Preserved, Record, Value
from tensorstep.core.capture.run import Run
from tensorstep.core.capture.tracer import Tracer
from tensorstep.core.errors import describe
from tensorstep.core.model import UNCHECKED, Role
from tensorstep.plugins.backends.torch import private
from tensorstep.plugins.backends.torch.late import Allowance, LateValue
from tensorstep.plugins.backends.torch.probes import Probe, read_probes
from tensorstep.plugins.backends.torch.values import TorchValue


class Queue:
    def __init__(self, run: Run, tracer: Tracer, key: str) -> None:
        self._run = run
        self._tracer = tracer
        self._key = key
        self._allowance = Allowance()
        self._asserting: Op | None = None
        self._has_begun = False

    def on_device(
        self, site: LiveSite, operands: Sequence[Value | float], tensor: Tensor
    ) -> Tensor | None:
        """What to check on a device in place of this output; None if the host can check it now."""
        if not tensor.is_cpu:
            return tensor
        if self._run.settings.defer_checks:  # beside a GPU, data and counters are on the host too
            is_hosts = site.role is Role.ENTER or not (tensor.dim() or _any_waits(operands))
            return None if is_hosts else tensor
        source = operands[0] if operands and site.op in ("to", "copy_") else None
        if isinstance(source, TorchValue) and not source.tensor.is_cpu:  # it may not have arrived
            return source.tensor.to(tensor.dtype).expand_as(tensor)
        return None

    def add(self, op: Op, outputs: list[TorchValue], probes: list[Probe | int]) -> None:
        """Until the batch is read, the op's records are UNCHECKED."""
        run, made = self._run, [value.record for value in outputs]
        sources = [source for record in made for source in record.inputs]
        if not any(isinstance(x, Probe) for x in probes) and not any(map(_waits, sources)):
            for record, kinds in zip(made, probes, strict=True):
                record.kinds = kinds  # type: ignore[assignment]
            if not any(probes) and not any(source.taint for source in sources):
                return
            first = outputs[0].tensor
            if first.dim() and self.on_device(op.site, (), first) is None:
                run.after(op, stored=True)  # the host's data, while all its elements are there
                return
        if not self._has_begun:
            self._has_begun = True
            run.tell("deferring")
        for record in made:
            record.kinds = UNCHECKED
        run.defer(self._tracer, self._for_later(op, outputs, made), probes)
        if op.site.filed and run.settings.values:
            self._allowance.values -= sum(value.tensor.nbytes for value in outputs)
            if self._allowance.values < 0:
                run.settle()

    def read(self, probes: Sequence[Probe | int]) -> list[int]:
        self._allowance = Allowance()
        try:
            with private.unwatched():
                return read_probes(probes)
        except RuntimeError as error:  # a device that has failed tells the program so itself
            self._run.alert(f"the device's latest checks were lost ({describe(error)[:200]})")
            return [item if isinstance(item, int) else UNCHECKED for item in probes]

    def overwritten(self, records: Iterable[Record | None]) -> None:
        """Out of sight, and perhaps after ops that wait here had read them."""
        if self._run.deferred:
            self._allowance.stale.update(records)

    def before_assertion(self, op: Op) -> None:
        """A NaN would make this op's kernel assert, after which the device cannot be read."""
        if _any_waits(op.operands):
            self._run.settle()
        if any(value.record.taint for value in op.inputs):
            self._asserting = Op(op.site, [Preserved(value, copy=True) for value in op.inputs])

    def crashed(self, error: BaseException) -> None:
        if self._asserting and is_from_earlier_kernel(error):
            self._run.tell("failed", self._asserting, error)

    def _for_later(self, op: Op, outputs: list[TorchValue], made: list[Record]) -> Op:
        """The op without its tensors. Its route holds the indices, and so needs them small."""
        late = partial(LateValue, made=made, key=self._key, allowance=self._allowance)
        operands = [
            late(x) if isinstance(x, TorchValue) else _without_memory(x) for x in op.operands
        ]
        is_small = op.route and all(x.is_kept for x in operands if isinstance(x, LateValue))
        route = op.route if is_small else None
        return Op(op.site, operands, list(map(late, outputs)), op.beneath, route)


def is_from_earlier_kernel(error: BaseException) -> bool:
    """A kernel's assertion is raised by whichever op next meets the device."""
    return "device-side assert" in str(error)


def _waits(record: Record) -> bool:
    return bool(record.kinds & UNCHECKED)


def _any_waits(operands: Sequence[Value | float]) -> bool:
    return any(_waits(x.record) for x in operands if isinstance(x, Value))


def _without_memory(operand: Value | float) -> Value | float:
    """An operand that its op overwrote still refers to its tensor."""
    return Value(operand.record) if isinstance(operand, Value) else operand
