"""Holds tensors' storages for the debugger. A tensor itself would hold its autograd graph."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from tensorstep.core.capture.keeper import Keeper
from tensorstep.core.capture.record import Record
from tensorstep.core.model import Role
from tensorstep.plugins.backends.torch.values import (
    TorchValue,
    array_of,
    dense,
    tensor_over,
    view_of,
)

_NOT_HELD = (Role.VARIABLE, Role.ALLOCATE)


def hold(keeper: Keeper, record: Record, tensor: Tensor, storage: Any) -> None:
    if record.site.role in _NOT_HELD:
        return
    if storage.resizable() and not tensor.is_conj() and not tensor.is_neg():
        keeper.hold(record, storage, storage.nbytes(), _revive)
    elif (array := array_of(tensor)) is not None:  # NumPy shares it, and may write into it
        keeper.copy(record, array)


def preserve(keeper: Keeper, key: str, tensors: Iterable[Tensor]) -> None:
    """An op is about to write into these."""
    for tensor in map(dense, tensors):
        if tensor is not None:
            storage = tensor.untyped_storage()
            record = vars(storage).get(key)
            unheld = record and keeper.on and not keeper.has(record)  # such as a parameter's
            if record and unheld and record.site.role is not Role.ALLOCATE:
                keeper.hold(record, storage, storage.nbytes(), _revive)
            keeper.preserve(storage)


def forget(keeper: Keeper, tensors: Iterable[object]) -> None:
    """These are about to be written out of sight."""
    for tensor in tensors:
        if isinstance(tensor, Tensor) and (plain := dense(tensor)) is not None:
            keeper.forget(plain.untyped_storage())


def _revive(record: Record, storage: Any) -> TorchValue | None:
    dtype = getattr(torch, record.form[0])
    offset, shape, strides = view = view_of(record)
    last = offset + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    fits = 0 in shape or last * dtype.itemsize < storage.nbytes()
    if not fits or not storage.resizable():  # it has been freed, or handed to NumPy
        return None
    return TorchValue(record, tensor_over(storage, dtype, *view))
