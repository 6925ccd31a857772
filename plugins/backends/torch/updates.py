"""Optimizer steps: where a non-finite value does certain harm, and where a step ends."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import numpy as np
from torch import Tensor
from torch.optim import Optimizer

from tensorstep.core.capture.record import Preserved, Record, Value
from tensorstep.core.capture.run import Clock, Run
from tensorstep.core.model import NON_FINITE, Phase, Role
from tensorstep.core.statistics import elements_of
from tensorstep.plugins.backends.torch import private
from tensorstep.plugins.backends.torch.models import Models, Variable, tensor_of, user_variables
from tensorstep.plugins.backends.torch.ops import Ops
from tensorstep.plugins.backends.torch.places import Context
from tensorstep.plugins.backends.torch.values import TorchValue, dense, kinds_of, probe, read_probes

# A non-finite value in these reaches the parameter in the same step, so they need no check.
_SHOWS_IN_PARAMETER = ("step", "exp_avg", "momentum_buffer")


@dataclass
class _Step:
    frame: FrameType  # of the wrapper that calls the hooks
    outside: tuple[Context, FrameType | None]
    context: Context
    traced: bool
    spoilt_before: dict[int, Value] = field(default_factory=dict)  # by the id of a parameter


class Updates:
    def __init__(self, run: Run, ops: Ops, models: Models, mode: private.Interception) -> None:
        self.count = 0
        self.backward_ran = False
        self._run = run
        self._ops = ops
        self._models = models
        self._mode = mode
        self._step: _Step | None = None

    def before(self, optimizer: Optimizer, args: Any, kwargs: Any, frame: FrameType) -> Any:
        """The optimizer's step begins. Returns its new arguments, if they change."""
        run, places = self._run, self._ops.places
        self.recover(frame)
        if self._step:
            return None  # one optimizer wraps another
        run.use_clock(Clock.OPTIMIZER)
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        stock = type(optimizer).__module__.startswith("torch.optim.")
        parameters = _updated_by(optimizer)
        if stock and not closure and not _overflowed(optimizer):
            run.tell("updating", self._gradients(parameters))
        context = places.inner(frame, "", Phase.OPTIMIZER)
        own_code = run.sources.is_users(
            getattr(sys.modules.get(type(optimizer).__module__), "__file__", "<stdin>")
        )
        step = _Step(
            frame, (places.context, places.stop), context, run.traces_optimizers or own_code
        )
        for parameter in parameters:
            value = self._known(parameter)
            if value and value.record.taint is not None:
                step.spoilt_before[id(parameter)] = Preserved(value, copy=True)
        self._step = step
        self._enter(step)
        if not callable(closure):
            return None
        watched = self._watched(closure, step)
        return (
            ((args[0], watched, *args[2:]), kwargs)
            if len(args) > 1
            else (args, kwargs | {"closure": watched})
        )

    def after(self, optimizer: Optimizer, frame: FrameType) -> None:
        step = self._step
        if step is None or step.frame is not frame:
            return
        self.count += 1
        try:
            self._mode.suspend()
            if _overflowed(optimizer):
                self._run.tell("skipped")
            else:
                self._check(optimizer, step)
        finally:
            self._leave(step)
            self._step = None
        self._run.tick(Clock.OPTIMIZER)

    def skipped(self) -> None:
        self._run.use_clock(Clock.OPTIMIZER)
        self._run.tell("skipped")
        self._run.tick(Clock.OPTIMIZER)

    def recover(self, frame: FrameType | None) -> None:
        """No hook tells of a step that raised, so look whether it is still on the stack."""
        if step := self._step:
            while frame is not None and frame is not step.frame:
                frame = frame.f_back
            if frame is None:
                self._run.gap("some ops after an optimizer step that raised were not seen")
                self._leave(step)
                self._step = None

    def spoilt_in_place(self, value: TorchValue) -> None:
        """A program that updates its parameters itself does so by writing into them."""
        if self._step or not self.backward_ran or value.site.phase is not Phase.FORWARD:
            return
        tensor, stack = value.tensor, value.site.stack
        if not value.record.inputs or any(r.kinds for r in value.record.inputs[:1]):
            return  # it is filled on purpose, or was non-finite before
        variable = self._parameter_over(tensor)
        if variable and (
            named := self._models.name(variable, tensor, "parameter", Phase.OPTIMIZER, stack)
        ):
            self._run.tell("updated", [named], value.record.inputs)

    def _parameter_over(self, tensor: Tensor) -> Variable | None:
        storage = tensor.untyped_storage()
        for variable in self._models.parameters:
            parameter = tensor_of(variable)
            if (
                parameter is not None
                and dense(parameter) is parameter
                and parameter.untyped_storage() is storage
            ):
                return variable if parameter.grad is not None else None
        for name, candidate in user_variables(self._run, sys._getframe()):
            if (
                isinstance(candidate, Tensor)
                and dense(candidate) is candidate
                and candidate.is_leaf
            ):
                if candidate.requires_grad and candidate.untyped_storage() is storage:
                    return self._models.variable_of(candidate, name)
        return None

    def _enter(self, step: _Step) -> None:
        self._ops.places.context, self._ops.places.stop = step.context, step.frame
        if not step.traced:
            self._mode.suspend()

    def _leave(self, step: _Step) -> None:
        self._ops.places.context, self._ops.places.stop = step.outside
        if Run.current is self._run:
            self._mode.resume()

    def _watched(self, closure: Callable[[], Any], step: _Step) -> Callable[[], Any]:
        def watched() -> Any:
            self._leave(step)
            try:
                return closure()
            finally:
                self._enter(step)

        return watched

    def _check(self, optimizer: Optimizer, step: _Step) -> None:
        models, stack = self._models, step.context.stack
        parameters = _updated_by(optimizer)
        states = [_state_of(optimizer, parameter) for parameter in parameters]
        tensors = [
            t for p, state in zip(parameters, states, strict=True) for t in (p, *state.values())
        ]
        spoilt = iter(self._kinds(tensors))
        variables: list[Value] = []
        for number, (parameter, state) in enumerate(zip(parameters, states, strict=True)):
            variable = models.variable_of(parameter, f"parameter_{number}")
            own, *others = (next(spoilt) for _ in range(len(state) + 1))
            if own or any(others):
                variables += self._spoilt(optimizer, step, variable, parameter, bool(own))
            else:
                models.name(variable, parameter, "parameter", Phase.OPTIMIZER, stack, finite=True)
        variables += models.rewritten_buffers(stack)
        self._run.tell("updated", variables, self._gradients(parameters) if variables else ())

    def _kinds(self, tensors: list[Tensor]) -> list[int]:
        plain = [dense(tensor) for tensor in tensors]
        if self._ops.deferring:
            return read_probes([None if t is None else probe(t.detach()) for t in plain])
        return [0 if tensor is None else kinds_of(tensor.detach()) for tensor in plain]

    def _spoilt(
        self, optimizer: Optimizer, step: _Step, variable: Variable, parameter: Tensor, own: bool
    ) -> list[Value]:
        """Name a parameter and its state. A step that was not traced counts as one op."""
        models, ops, stack = self._models, self._ops, step.context.stack
        op = f"{type(optimizer).__name__}.step"
        before = step.spoilt_before.get(id(parameter))
        gradient = self._known(parameter.grad)
        operands: list[Value] = [gradient] if gradient else []
        named: list[Value] = []
        members = [
            (f".{key}", t) for key, t in optimizer.state[parameter].items() if _is_state(key, t)
        ]
        for suffix, tensor in (*members, ("", parameter)):
            if not step.traced and kinds_of(tensor.detach()):
                site = self._run.sites.op(
                    op, Role.MAP, stack, suffix, variable.scope, Phase.OPTIMIZER
                )
                ops.report(
                    site,
                    [*operands, *([before] if before else [])],
                    [tensor.detach()],
                    in_place=True,
                )
            kind = "optimizer_state" if suffix else "parameter"
            if value := models.name(
                variable, tensor.detach(), kind, Phase.OPTIMIZER, stack, suffix
            ):
                operands.append(value)
                named.append(value)
        self._run.settle()
        if (
            own
            and before
            and _count(named[-1]) <= _count(before)
            and named[-1].kinds == before.kinds
        ):
            named.pop()  # it held these on purpose, as a CRF holds its forbidden transitions
        return named[::-1]

    def _gradients(self, parameters: list[Tensor]) -> list[Record]:
        return [value.record for p in parameters if (value := self._known(p.grad))]

    def _known(self, tensor: Tensor | None) -> TorchValue | None:
        plain = None if tensor is None else dense(tensor)
        record = None if plain is None else self._ops.record_on(plain)
        return TorchValue(record, plain) if record and plain is not None else None


def _updated_by(optimizer: Optimizer) -> list[Tensor]:
    return [p for group in optimizer.param_groups for p in group["params"] if p.grad is not None]


def _is_state(key: object, value: object) -> bool:
    return key != "step" and isinstance(value, Tensor) and value.is_floating_point()


def _state_of(optimizer: Optimizer, parameter: Tensor) -> dict[str, Tensor]:
    state = optimizer.state.get(parameter, {})
    return {k: t for k, t in state.items() if k not in _SHOWS_IN_PARAMETER and _is_state(k, t)}


def _overflowed(optimizer: Optimizer) -> bool:
    """A GradScaler lets a fused optimizer skip the update itself."""
    with private.unwatched():
        return bool(getattr(optimizer, "found_inf", False))


def _count(value: Value) -> int:
    array = value.array()
    return 0 if array is None else int(np.count_nonzero(elements_of(array, NON_FINITE)))
