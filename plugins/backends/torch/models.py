"""Module paths, and the names of parameters, gradients and buffers."""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType

import torch
from torch import Tensor
from torch.nn import Module

from tensorstep.core.capture.record import LiveSite, Record
from tensorstep.core.capture.run import Clock, Run
from tensorstep.core.model import Frame, Phase
from tensorstep.plugins.backends.torch import private
from tensorstep.plugins.backends.torch.ops import Ops
from tensorstep.plugins.backends.torch.values import TorchValue, dense


@dataclass(eq=False)
class Variable:
    """A parameter or a buffer. It is looked up anew each time, as modules replace their tensors."""

    path: str
    scope: str
    owner: weakref.ref[Module] | None
    attribute: str
    sites: dict[tuple[str, Phase, int], LiveSite] = field(default_factory=dict)
    record: Record | None = None  # under which it was last named


class Models:
    """The first model's modules go by their paths. Later models get their variable's name first."""

    def __init__(self, run: Run, ops: Ops) -> None:
        self.scopes: dict[int, str] = {}  # by the id of a living module
        self.parameters: list[Variable] = []
        self.buffers: list[Variable] = []
        self._run = run
        self._ops = ops
        self._first_name: str | None = None
        self._by_id: dict[int, Variable] = {}
        self._loose: dict[str, Variable] = {}

    def discover(self, module: Module, frame: FrameType | None) -> str | None:
        """The scope of a module that is called for the first time; None if it needs none."""
        if next(module.parameters(), None) is None and next(module.children(), None) is None:
            return None  # such as a loss, which may be made anew at every step
        name, root = self._root_of(module, frame)
        prefix = self._prefix(name, root)
        self._forget_the_dead()
        stack = self._ops.places.inner(frame, "", Phase.INPUT).stack
        for path, member in root.named_modules(prefix=prefix):
            if id(member) not in self.scopes:
                parts = (part for part in path.split(".") if part != private.COMPILED_PREFIX)
                self._adopt(member, ".".join(parts), stack)
        return self.scopes[id(module)]

    def name(
        self,
        variable: Variable,
        tensor: Tensor,
        op: str,
        phase: Phase,
        stack: tuple[Frame, ...],
        suffix: str = "",
        *,
        finite: bool = False,
    ) -> TorchValue | None:
        """Give a tensor its path, as a new execution of that name."""
        if (plain := dense(tensor)) is None:
            return None
        key = (suffix, phase, id(stack))
        if (site := variable.sites.get(key)) is None:
            site = self._run.sites.variable(
                variable.path + suffix, op, variable.scope, phase, stack
            )
            variable.sites[key] = site
        older = self._ops.record_on(plain)
        operands = [TorchValue(older, plain)] if older else []
        if finite:
            operands = [] if older and older.taint else operands
        clean = finite or (older is not None and older.taint is None and not self._ops.deferring)
        [record] = self._ops.report(
            site, operands, [plain], in_place=True, kinds=0 if clean else None
        )
        if not suffix:
            variable.record = record
        return TorchValue(record, plain)

    def variable_of(self, parameter: Tensor, fallback: str) -> Variable:
        variable = self._by_id.get(id(parameter))
        if variable is None or tensor_of(variable) is not parameter:
            self._by_id = {id(tensor_of(known)): known for known in self.parameters}
            variable = self._by_id.get(id(parameter))
        return variable or self._loose.setdefault(fallback, Variable(fallback, "", None, ""))

    def name_gradients(self, stack: tuple[Frame, ...], since: int) -> None:
        """Name the gradients that a backward pass wrote, which began at record `since`."""
        for variable in self.parameters:
            parameter = tensor_of(variable)
            if parameter is not None and parameter.is_leaf and (grad := parameter.grad) is not None:
                record = self._ops.record_on(plain) if (plain := dense(grad)) is not None else None
                if record and record.id >= since:
                    self.name(variable, grad, "gradient", Phase.BACKWARD, stack, ".grad")

    def rewritten_buffers(self, stack: tuple[Frame, ...]) -> Iterator[TorchValue]:
        for variable in self.buffers:
            tensor = tensor_of(variable)
            if tensor is not None and (plain := dense(tensor)) is not None:
                record = self._ops.record_on(plain)
                if record is not variable.record and plain.is_floating_point():
                    value = self.name(variable, plain, "buffer", Phase.OPTIMIZER, stack)
                    yield from [value] if value else []

    def current(self) -> Iterator[TorchValue]:
        """Parameters, gradients and buffers that are still what their names say."""
        for variable in (*self.parameters, *self.buffers):
            tensor = tensor_of(variable)
            grad = tensor.grad if tensor is not None and tensor.is_leaf else None
            for candidate in (tensor, grad):
                if candidate is not None and (plain := dense(candidate)) is not None:
                    if record := self._ops.record_on(plain):
                        yield TorchValue(record, plain)

    def _adopt(self, module: Module, scope: str, stack: tuple[Frame, ...]) -> None:
        self.scopes[id(module)] = scope
        weakref.finalize(module, self.scopes.pop, id(module), None).atexit = False
        kinds = (
            ("parameter", self.parameters, module.named_parameters(recurse=False)),
            ("buffer", self.buffers, module.named_buffers(recurse=False)),
        )
        for op, variables, members in kinds:
            for attribute, tensor in members:
                if op == "parameter" and id(tensor) in self._by_id:
                    continue  # tied to one that has a name
                path = f"{scope}.{attribute}" if scope else attribute
                variables.append(variable := Variable(path, scope, weakref.ref(module), attribute))
                self._by_id[id(tensor)] = variable
                if not torch.nn.parameter.is_lazy(tensor):
                    self.name(variable, tensor, op, Phase.INPUT, stack)

    def _forget_the_dead(self) -> None:
        self.parameters = [v for v in self.parameters if tensor_of(v) is not None]
        self.buffers = [v for v in self.buffers if tensor_of(v) is not None]
        self._by_id = {id(tensor_of(variable)): variable for variable in self.parameters}

    def _root_of(self, module: Module, frame: FrameType | None) -> tuple[str, Module]:
        """The largest module that holds this one and that the user's code has a name for."""
        best = (0, type(module).__name__, module)
        for name, candidate in user_variables(self._run, frame):
            if issubclass(type(candidate), torch.optim.Optimizer):
                self._run.use_clock(Clock.OPTIMIZER)
            elif issubclass(type(candidate), Module) and hasattr(candidate, "training"):
                members = list(candidate.modules())  # type: ignore[attr-defined]
                if len(members) > best[0] and any(member is module for member in members):
                    best = (
                        len(members),
                        type(candidate).__name__ if name == "self" else name,
                        candidate,
                    )  # type: ignore[assignment]
        return best[1:]

    def _prefix(self, name: str, root: Module) -> str:
        if (known := self.scopes.get(id(root))) is not None:
            return known
        if self._first_name is None and next(root.parameters(), None) is not None:
            self._first_name = name
        # A variable that is bound to a new model, as in cross-validation, keeps its prefix.
        return "" if name == self._first_name else name


def tensor_of(variable: Variable) -> Tensor | None:
    owner = variable.owner and variable.owner()
    return private.member(owner, variable.attribute) if owner is not None else None


def user_variables(run: Run, frame: FrameType | None) -> Iterator[tuple[str, object]]:
    """The variables of the user's frames, from the outermost inwards."""
    frames = []
    while frame is not None:
        if run.sources.is_users(frame.f_code.co_filename):
            frames.append(frame)
        frame = frame.f_back
    for frame in reversed(frames):
        yield from list(frame.f_locals.items())
    for frame in frames[:1]:
        yield from list(frame.f_globals.items())
