"""A model's tensors after their run has ended, when the program may change them unseen."""

from contextlib import suppress

import torch
from torch import Tensor

from tensorstep.plugins.backends.torch import private
from tensorstep.plugins.backends.torch.values import TorchValue

Seal = tuple[int, Tensor | None]  # a version, and a sum


def seal_of(tensor: Tensor) -> Seal:
    """The version alone would miss a fused optimizer, and a write through `.data`."""
    with private.unwatched(), suppress(RuntimeError):  # it may have no sum, or its device failed
        if tensor.untyped_storage().nbytes():  # FSDP frees in place
            return private.version(tensor), tensor.detach().sum()
    return private.version(tensor), None


class SealedValue(TorchValue):
    """Its elements are gone once they have changed."""

    __slots__ = ("_seal",)

    def __init__(self, value: TorchValue, seal: Seal) -> None:
        super().__init__(value.record, value.tensor)
        self._seal = seal

    def entire(self) -> TorchValue | None:
        (version, then), (latest, now) = self._seal, seal_of(self.tensor)
        same = then is None or now is None or torch.allclose(then, now, 0, 0, equal_nan=True)
        return super().entire() if same and version == latest else None
