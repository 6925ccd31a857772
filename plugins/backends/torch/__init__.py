"""The PyTorch backend."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from tensorstep.core.extensions import Backend
from tensorstep.core.hookspecs import hookimpl

if TYPE_CHECKING:
    from tensorstep.core.capture.run import Run
    from tensorstep.core.capture.tracer import Tracer


@hookimpl
def tensorstep_backends() -> list[Backend]:
    return [Backend("torch", "torch", _attach, _modes)]


def _attach(run: Run) -> Tracer:
    from tensorstep.plugins.backends.torch.tracer import TorchTracer

    return TorchTracer(run)


def _modes() -> AbstractContextManager[object]:
    from tensorstep.plugins.backends.torch.modes import current_modes

    return current_modes()
