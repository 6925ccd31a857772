"""Whether many tensors are finite, at the cost of one reduction, and what they are called."""

import gc
import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import Module

from tensorstep.core.model import NON_FINITE
from tensorstep.core.statistics import elements_of
from tensorstep.plugins.backends.torch import internals, private
from tensorstep.plugins.backends.torch.values import array_of, dense, kinds_of

T = TypeVar("T")

_WORTH_JOINING = 1 << 18  # elements; below it, a call for each tensor costs more than a copy
_PLAIN = {Tensor, torch.nn.Parameter}


def magnitude(tensors: list[Tensor]) -> float:
    """At least the largest element's. If it is not finite, that may be its own overflow."""
    if not _PLAIN.issuperset(map(type, tensors)):
        tensors = list(map(internals.local_part, tensors))
    if not tensors or (tensors[0].is_cuda and torch.cuda.is_current_stream_capturing()):
        return 0.0
    try:
        with torch.no_grad(), private.unwatched():
            joins = tensors[0].is_cpu and sum(map(Tensor.numel, tensors)) <= _WORTH_JOINING
            whole = internals.flatten(tensors) if joins else torch.stack(private.norms(tensors))
            return float(torch.linalg.vector_norm(whole))
    except RuntimeError:  # they are sparse or integers, or lie on several devices
        return math.inf


def kinds_in_tensor(tensor: Tensor) -> int:
    with torch.no_grad(), private.unwatched():
        plain = dense(internals.local_part(tensor))
        return 0 if plain is None else kinds_of(plain)


def spoilt(tensors: list[Tensor], size: float | None = None) -> list[Tensor]:
    """Those that are not finite. `size` is their magnitude, if that is known."""
    if math.isfinite(magnitude(tensors) if size is None else size):
        return []
    return list(filter(kinds_in_tensor, tensors))


def count_non_finite(tensor: Tensor) -> int:
    plain = dense(internals.local_part(tensor))
    array = None if plain is None else array_of(plain)
    return 0 if array is None else int(elements_of(array, NON_FINITE).sum())


def living(kind: type[T]) -> list[T]:
    """Every object of this kind. It takes tens of milliseconds, but needs no hook."""
    items: list[Any] = gc.get_objects()
    kinds = {one for one in set(map(type, items)) if issubclass(one, kind)}
    return [item for item in items if type(item) in kinds]


def models_of(parameters: Iterable[Tensor]) -> list[Module]:
    """The outermost modules that hold any of these parameters, the largest first."""
    wanted = set(map(id, parameters))
    modules = [module for module in living(Module) if hasattr(module, "training")]
    inner = {id(child) for module in modules for child in module.children()}
    roots = (module for module in modules if id(module) not in inner)
    holders = [root for root in roots if not wanted.isdisjoint(map(id, root.parameters()))]
    return sorted(holders, key=lambda root: -len(list(root.modules())))


def names_of(tensors: Sequence[Tensor], parameters: Sequence[Tensor]) -> list[str]:
    """The paths of parameters and buffers, in the models of these parameters."""
    names = {id(parameter): f"parameter_{number}" for number, parameter in enumerate(parameters)}
    for model in reversed(models_of(parameters)):
        for path, tensor in (*model.named_parameters(), *model.named_buffers()):
            names[id(tensor)] = path.replace(f"{private.COMPILED_PREFIX}.", "")
    return [names.get(id(tensor), "of another model") for tensor in tensors]
