"""The checks of a training step that is not traced: its loss, its gradients and its update."""

import sys
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from tensorstep.core.capture.sentry import Sign
from tensorstep.core.model import NAN, kind_of, name_kinds
from tensorstep.core.source import Sources
from tensorstep.core.verdict import Harm
from tensorstep.plugins.backends.torch import private
from tensorstep.plugins.backends.torch.health import (
    count_non_finite,
    is_readable,
    kinds_in_tensor,
    magnitude,
    models_of,
    names_of,
    spoilt,
)
from tensorstep.plugins.backends.torch.updates import is_stock, state_of

_TAME = 1e15  # gradients and parameters whose squares no state of a stock optimizer overflows with
_LARGEST_BUFFER = 1 << 20  # bytes; a larger one is mostly a constant, and shows in the loss
_MOST_NAMED = 3

Slot = tuple[weakref.ref[Module], str]


@dataclass
class _Known:
    """What an optimizer's models were like when it was first seen."""

    meant: dict[int, int]  # non-finite elements by parameter, as of a CRF's forbidden transitions
    narrow: bool  # whether its state may overflow on tame values
    statistics: list[Slot] = field(default_factory=list)  # of the normalisation layers
    buffers: list[Slot] = field(default_factory=list)


class Checks:
    def __init__(self) -> None:
        self.doubt: Sign | None = None  # the first sign since the last update
        self._in_gradients = False  # whether that one has reached them
        self._size = 0.0  # of the gradients that are being applied
        self._all_updated = False  # whether each parameter has one
        self._known: weakref.WeakKeyDictionary[Optimizer, _Known] = weakref.WeakKeyDictionary()
        self._sources = Sources()

    def after_backward(
        self,
        roots: Sequence[Any],
        parameters: Callable[[], list[Tensor]],
        *,
        gradients: bool = True,
    ) -> Sign | None:
        """A new doubt. It is taken now, since clipping spreads one NaN to every gradient."""
        if self.doubt:
            return None
        kinds = _kinds_in_loss(roots)
        bad = spoilt(gradients_of(parameters())) if kinds or gradients else []
        self._in_gradients = bool(bad)
        if kinds:
            self.doubt = Sign(Harm.LOSS, kinds, "the loss", line=self.here())
        elif bad:
            self.doubt = self._of_gradients(bad, parameters())
        return self.doubt

    def look_at_gradients(self, parameters: list[Tensor]) -> None:
        """Where `after_backward` has left them, in the hope that an update would follow."""
        if not self.doubt and (bad := spoilt(gradients_of(parameters))):
            self.doubt, self._in_gradients = self._of_gradients(bad, parameters), True

    def is_dropped(self, parameters: list[Tensor]) -> bool:
        """Whether the program has done away with the doubtful gradients, or their loss."""
        if self._in_gradients:
            return not spoilt(gradients_of(parameters))
        return not gradients_of(parameters) or any(map(private.has_gradient_hooks, parameters))

    def before_update(self, optimizer: Optimizer) -> Sign | None:
        """What the update would make of harm."""
        parameters = parameters_of(optimizer)
        known = self._known.get(optimizer) or self._meet(optimizer, parameters)
        gradients = gradients_of(parameters)
        self._size, self._all_updated = magnitude(gradients), len(gradients) == len(parameters)
        if bad := spoilt(gradients, self._size):
            return self.doubt or self._of_gradients(bad, parameters)
        if self.doubt and not self._in_gradients and not self.is_dropped(parameters):
            return self.doubt
        return self._of_buffers(known.statistics, parameters) if known.statistics else None

    def after_update(self, optimizer: Optimizer) -> Sign | None:
        parameters, known = parameters_of(optimizer), self._known[optimizer]
        updated = parameters if self._all_updated else [p for p in parameters if p.grad is not None]
        size = magnitude(updated)
        for parameter in spoilt(updated, size):
            if count_non_finite(parameter) > known.meant.get(id(parameter), 0):
                [name] = names_of([parameter], parameters)
                return self._sign(Harm.PARAMETER, parameter, f"the parameter {name}")
        if size + self._size < _TAME and is_stock(optimizer) and not known.narrow:
            return None
        states = [(p, *item) for p in updated for item in state_of(optimizer, p, ("step",)).items()]
        for bad in spoilt([state for *_, state in states if state.is_floating_point()])[:1]:
            parameter, key = next((p, key) for p, key, state in states if state is bad)
            [name] = names_of([parameter], parameters)
            return self._sign(Harm.STATE, bad, f"the optimizer state {name}.{key}")
        return None

    def lingering(self, optimizer: Optimizer) -> Sign | None:
        """A buffer of the user's own, which may hold a metric that recovers."""
        slots = self._known[optimizer].buffers
        sign = self._of_buffers(slots, parameters_of(optimizer), named=False) if slots else None
        return sign if sign and sign.kinds & NAN else None

    def here(self) -> tuple[Any, int] | None:
        frame: Any = sys._getframe()
        while frame and not self._sources.is_users(frame.f_code.co_filename):
            frame = frame.f_back
        return (frame.f_code, frame.f_lineno) if frame else None

    def _meet(self, optimizer: Optimizer, parameters: list[Tensor]) -> _Known:
        meant = {id(parameter): count_non_finite(parameter) for parameter in spoilt(parameters)}
        narrow = any(parameter.dtype is torch.float16 for parameter in parameters)
        known = self._known[optimizer] = _Known(meant, narrow)
        for module in {module for model in models_of(parameters) for module in model.modules()}:
            for name, buffer in module.named_buffers(recurse=False):
                if not buffer.is_floating_point() or torch.nn.parameter.is_lazy(buffer):
                    continue
                if isinstance(module, private.NORMALISATION):
                    known.statistics.append((weakref.ref(module), name))
                elif buffer.numel() * buffer.itemsize <= _LARGEST_BUFFER and not spoilt([buffer]):
                    known.buffers.append((weakref.ref(module), name))
        return known

    def _of_gradients(self, bad: list[Tensor], parameters: list[Tensor]) -> Sign:
        """The last one lies nearest to the loss, and so to the op that spoilt the others."""
        owners = [p for p in reversed(parameters) if any(p.grad is one for one in bad)]
        names = [f"{name}.grad" for name in names_of(owners[: _MOST_NAMED + 1], parameters)]
        sign = self._sign(Harm.PARAMETER, bad[-1], f"the gradient {names[0]}")
        more = f" and {len(bad) - len(names):,} more" if len(bad) > len(names) else ""
        others = [f"Also not finite: {', '.join(names[1:])}{more}."] if names[1:] else []
        return replace(sign, notes=(*sign.notes, *others))

    def _of_buffers(
        self, slots: list[Slot], parameters: list[Tensor], *, named: bool = True
    ) -> Sign | None:
        """Without `named` it goes by its attribute, since it may be found at every step."""
        alive = ((private.member(module, name), name) for ref, name in slots if (module := ref()))
        buffers = {buffer: name for buffer, name in alive if buffer is not None}
        for bad in spoilt(list(buffers))[:1]:
            [name] = names_of([bad], parameters) if named else [buffers[bad]]
            return self._sign(Harm.STATE, bad, f"the buffer {name}")
        return None

    def _sign(self, harm: Harm, tensor: Tensor, subject: str) -> Sign:
        kinds, size = kinds_in_tensor(tensor), private.local_part(tensor).numel()
        count = count_non_finite(tensor)
        note = f"{count:,} of its {size:,} values {'is' if count == 1 else 'are'}"
        notes = (f"{note} {name_kinds(kinds)}.",) if size > 1 else ()
        return Sign(harm, kinds, subject, notes, self.here())


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return list(chain.from_iterable(group["params"] for group in optimizer.param_groups))


def gradients_of(parameters: list[Tensor]) -> list[Tensor]:
    return [gradient for p in parameters if (gradient := p.grad) is not None]


def _kinds_in_loss(roots: Sequence[Any]) -> int:
    losses = (root for root in roots if isinstance(root, Tensor) and root.numel() == 1)
    with private.unwatched():
        values = [private.local_part(x).item() for x in losses if is_readable(x)]
    return max(map(kind_of, values), default=0)
