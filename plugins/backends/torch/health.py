"""Whether many tensors are finite, at the cost of one reduction, and what they are called."""

import gc
import math
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import Module

from tensorstep.core.model import NON_FINITE
from tensorstep.core.statistics import elements_of
from tensorstep.plugins.backends.torch import private
from tensorstep.plugins.backends.torch.values import array_of, dense, kinds_of

T = TypeVar("T")

_WORTH_JOINING = 1 << 18  # elements; below it, a call for each tensor costs more than a copy
_GROUP = 12  # tensors of one width, on average, for which it pays to join them apart
_PLAIN = {Tensor, torch.nn.Parameter}

_groups: dict[tuple[int, int], list[Any]] = {}  # by the count of tensors and of elements


def magnitude(tensors: list[Tensor]) -> float:
    """At least the largest element's. If it is not finite, that may be its own overflow."""
    if not _PLAIN.issuperset(map(type, tensors)):
        tensors = list(map(private.local_part, tensors))
    if not tensors or not is_readable(tensors[0]):
        return 0.0
    try:
        with private.beneath_autograd(), private.unwatched():
            return math.hypot(*(torch.linalg.vector_norm(part).item() for part in _joined(tensors)))
    except RuntimeError:  # they are sparse or integers, or lie on several devices
        return math.inf


def _joined(tensors: list[Tensor]) -> list[Tensor]:
    """A few tensors that have the same norm as all of these."""
    key = len(tensors), sum(map(Tensor.numel, tensors))
    if not tensors[0].is_cpu or key[1] > _WORTH_JOINING:
        return [torch.stack(private.norms(tensors))]
    if key not in _groups:
        alike: dict[object, list[int]] = {}
        for index, tensor in enumerate(tensors):
            alike.setdefault(tensor.shape[1:], []).append(index)
        pays = len(alike) * _GROUP <= len(tensors) and min(map(len, alike.values())) > 1
        _groups[key] = [itemgetter(*group) for group in alike.values()] if pays else []
    if groups := _groups[key]:
        try:  # those of one width are joined as they are, which takes half the time
            return [torch.cat(pick(tensors)) for pick in groups]
        except RuntimeError:  # the key is another list's too, or there are scalars
            _groups[key] = []
    return [private.flatten(tensors)]


def is_readable(tensor: Tensor) -> bool:
    """A read would break the capture of a CUDA graph."""
    return not (tensor.is_meta or (tensor.is_cuda and torch.cuda.is_current_stream_capturing()))


def kinds_in_tensor(tensor: Tensor) -> int:
    with torch.no_grad(), private.unwatched():
        plain = dense(private.local_part(tensor))
        return 0 if plain is None else kinds_of(plain)


def spoilt(tensors: list[Tensor], size: float | None = None) -> list[Tensor]:
    """Those that are not finite. `size` is their magnitude, if that is known."""
    if math.isfinite(magnitude(tensors) if size is None else size):
        return []
    return list(filter(kinds_in_tensor, tensors))


def count_non_finite(tensor: Tensor) -> int:
    plain = dense(private.local_part(tensor))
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
