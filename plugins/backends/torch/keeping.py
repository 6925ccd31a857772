"""The sentry of a guarded function. It minds only that function's models."""

import copy
import inspect
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from tensorstep.core.capture.run import Run
from tensorstep.core.capture.sentry import Post, Sign
from tensorstep.core.source import Sources
from tensorstep.plugins.backends.torch import hooks, private
from tensorstep.plugins.backends.torch.checks import gradients_of, parameters_of
from tensorstep.plugins.backends.torch.health import living, models_of
from tensorstep.plugins.backends.torch.sentry import TorchSentry, is_built
from tensorstep.plugins.backends.torch.updates import is_stock

_WORTH_KEEPING = 1 << 22  # elements in the parameters of an optimizer that the user wrote
_SPOILT = "The update has been applied, so the model holds this value; load a checkpoint to go on."


class Keeping(TorchSentry):
    """Gradients are checked before an update, so a stock optimizer's state needs no copy."""

    def __init__(self, post: Post) -> None:
        super().__init__(post)
        self.models: weakref.WeakSet[Module] = weakref.WeakSet()
        self.undo: list[Callable[[], object]] = []
        self.in_call = False
        self.differentiated = False  # in the latest call
        self.updates_itself = False
        self.stepped: set[int] = set()  # ids of the optimizers that have stepped since that call
        self.learning = True  # whether the next backward pass is searched for parameters
        self._leaves: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self._kept = self._unchecked = False
        self._always_updates = True  # whether an update has followed each backward pass
        self._sources = Sources()

    def parameters(self) -> list[Tensor]:
        return super().parameters() + self.loose()

    def loose(self) -> list[Tensor]:
        """The parameters that no optimizer updates. The function may do so itself."""
        return list(self._leaves.values())

    def is_updated_by_hand(self, tensor: Tensor) -> bool:
        return not self.optimizers and id(tensor) in self._leaves

    def is_on_duty(self, optimizer: Optimizer | None = None) -> bool:
        if not super().is_on_duty() or self.in_call:
            return super().is_on_duty()
        if optimizer is None:  # a backward pass from what the call has returned
            return not self.differentiated and not self.stepped
        if optimizer not in self.optimizers and self._leaves:
            self._adopt(optimizer, set(self._leaves))
        return optimizer in self.optimizers and id(optimizer) not in self.stepped

    def before_backward(self) -> None:
        self.differentiated |= self.in_call
        super().before_backward()

    def check_backward(self, roots: Any, accumulates: bool) -> None:
        if self.learning:
            self._learn(list(_leaves_behind(roots)))
        if accumulates or not self.optimizers:
            self._unchecked = self.in_call and self.updates_itself and self._always_updates
            if sign := self.checks.after_backward(
                roots, self.parameters, gradients=not self._unchecked
            ):
                self._post.doubted(sign)

    def after_step(self, optimizer: Optimizer, frame: FrameType) -> None:
        """The first guarded call may lie in a closure, and so the step began before we listened."""
        if not self._stepping and self.is_on_duty(optimizer) and not hooks.is_inner_step(frame):
            self._stepping = optimizer
            self._safely(self.check_gradients, optimizer, True)
        super().after_step(optimizer, frame)

    def step_skipped(self, optimizer: Optimizer) -> None:
        if self.is_on_duty(optimizer):
            self.catch_up()
        super().step_skipped(optimizer)

    def catch_up(self) -> None:
        """The gradients were left for an update to check, and none has come."""
        if self._unchecked:
            self._unchecked = self._always_updates = False
            self.checks.look_at_gradients(parameters := self.parameters())
            if self.checks.doubt:
                self._post.doubted(self.checks.doubt)
            elif not gradients_of(parameters):
                self._post.skipped(None)

    def check_gradients(self, optimizer: Optimizer, are_final: bool) -> None:
        is_first = id(optimizer) not in self.stepped or self._stepping is not optimizer
        self.stepped.add(id(optimizer))
        self.updates_itself |= self.in_call
        self._unchecked = False
        self._kept = self._kept and not is_first
        super().check_gradients(optimizer, are_final)
        searches = isinstance(optimizer, torch.optim.LBFGS)
        if not self._kept and (searches or not is_stock(optimizer)):
            self._kept = bool(self._awaited) or searches or self._is_worth_tracing(optimizer)
            if self._kept:
                self.undo.append(keep_optimizer(optimizer, aside=bool(self._awaited)))

    def harmed(self, sign: Sign, optimizer: Optimizer | None) -> None:
        if optimizer and not (self._kept and self.in_call):
            examine = partial(self._examine, optimizer)
            sign = replace(sign, notes=(*sign.notes, _SPOILT), examine=examine)
        super().harmed(sign, optimizer)

    def _examine(self, optimizer: Optimizer, run: Run) -> None:
        tracer: Any = run.tracers["torch"]
        tracer.examine(models_of(parameters_of(optimizer)), optimizer, sys._getframe())

    def _learn(self, leaves: list[Tensor]) -> None:
        """Whatever variables lead to them, a backward pass shows which parameters are trained."""
        self.learning = False
        known = set(map(id, self.parameters()))
        if new := [leaf for leaf in leaves if id(leaf) not in known]:
            models = models_of(new)
            self.models.update(models)
            new += [p for model in models for p in model.parameters() if p.requires_grad]
            self._leaves.update((id(leaf), leaf) for leaf in new if id(leaf) not in known)
            for optimizer in filter(is_built, living(Optimizer)):
                self._adopt(optimizer, set(map(id, new)))

    def _adopt(self, optimizer: Optimizer, wanted: set[int]) -> None:
        if not wanted.isdisjoint(own := set(map(id, parameters_of(optimizer)))):
            self.optimizers.add(optimizer)
            for number in own:
                self._leaves.pop(number, None)

    def _is_worth_tracing(self, optimizer: Optimizer) -> bool:
        code = getattr(inspect.unwrap(type(optimizer).step), "__code__", None)
        is_users = code is not None and self._sources.is_users(code.co_filename)
        size = sum(map(Tensor.numel, parameters_of(optimizer)))
        return self.in_call and is_users and size <= _WORTH_KEEPING


def keep_optimizer(optimizer: Optimizer, *, aside: bool) -> Callable[[], None]:
    """Returns what puts it back. With `aside` the copies take none of a device's memory."""
    parameters = parameters_of(optimizer)
    states = {
        parameter: {key: copy.copy(x) if type(x) is list else x for key, x in state.items()}
        for parameter, state in optimizer.state.items()
    }
    items = (item for state in states.values() for item in state.values())
    tensors = [private.local_part(t) for t in (*parameters, *items) if isinstance(t, Tensor)]
    with private.unwatched():
        copies = [t.detach().to("cpu" if aside else t.device, copy=True) for t in tensors]

    def restore() -> None:
        with torch.no_grad(), private.unwatched():
            for tensor, content in zip(tensors, copies, strict=True):
                tensor.data.copy_(content)
        optimizer.state.clear()
        for parameter, state in states.items():
            optimizer.state[parameter] = {
                key: copy.copy(x) if type(x) is list else x for key, x in state.items()
            }

    return restore


def _leaves_behind(roots: Any) -> Iterator[Tensor]:
    pending, seen = [root.grad_fn for root in roots if isinstance(root, Tensor)], set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
            if isinstance(leaf := getattr(node, "variable", None), Tensor):
                yield leaf
