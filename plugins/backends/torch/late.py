"""Tensors as blame gets them where checks are read in batches: some time after their op."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from tensorstep.core.capture.record import Record, Value
from tensorstep.core.model import NAN, NON_FINITE, Array, Role
from tensorstep.plugins.backends.torch import private
from tensorstep.plugins.backends.torch.values import TorchValue, array_of


@dataclass
class Allowance:
    """The bytes that one batch of checks may still bring to the host."""

    values: int = 256 << 20  # for the trace file; then the batch is read
    operands: int = 64 << 20  # to explain births


class LateValue(Value):
    """It keeps no memory alive. It has elements while the program, or autograd, still has them.

    They are fetched only for an op that gave birth: masks pass through every healthy step.
    """

    late = True

    def __init__(
        self, value: TorchValue, made: Sequence[Record], key: str, allowance: Allowance
    ) -> None:
        tensor = value.tensor
        self.record = value.record
        self._made, self._key, self._allowance = made, key, allowance
        self._storage = weakref.ref(tensor.untyped_storage())
        self._form = tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()
        self._differentiable = tensor.requires_grad
        self._fetched: Array | None = None
        plain = self.record.layout is None and tensor.is_contiguous()
        self._is_entire = plain and tensor.shape == self.record.form[1] and not self._form[1]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._form[2])

    @property
    def differentiable(self) -> bool:
        return self._differentiable

    def alive(self) -> Tensor | None:
        """The tensor, unless it has been freed or overwritten."""
        storage = self._storage()
        if storage is None or vars(storage).get(self._key) is not self.record:
            return None
        dtype, *geometry = self._form
        if dtype.is_complex or not storage.nbytes():  # it may be conjugated; FSDP frees in place
            return None
        with private.unwatched():
            return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *geometry)

    def array(self) -> Array | None:
        if self._fetched is None and any(map(_gave_birth, self._made)):
            tensor = self.alive()
            if tensor is not None and tensor.nbytes <= self._allowance.operands:
                self._allowance.operands -= tensor.nbytes
                self._fetched = array_of(tensor)
        return self._fetched

    def entire(self) -> Value | None:
        return self if self._is_entire else None

    def positions(self) -> None:
        """Elements are not followed, as most ops on their way have none to show."""


def _gave_birth(record: Record) -> bool:
    if record.site.role in (Role.MOVE, Role.ALLOCATE):
        return False
    before = 0
    for source in record.inputs:
        before |= source.kinds & NON_FINITE
    return bool(record.kinds & NAN & ~before or (record.kinds & NON_FINITE and not before))
