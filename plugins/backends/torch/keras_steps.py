"""Keras on PyTorch has optimizers of its own, of which PyTorch's hooks do not tell."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from tensorstep.core.capture.run import Clock, Run
from tensorstep.core.capture.tracer import patch

SCALING_MODULE = "keras.src.optimizers.loss_scale_optimizer"  # imported long after PyTorch


def count(
    undo: ExitStack, run: Run, is_watching: Callable[[], bool], skipped: Callable[[], None]
) -> None:
    """An optimizer that scales the loss may skip its inner one."""

    def applying(original: Any) -> Any:
        def apply(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            if not is_watching():
                return original(optimizer, *args, **kwargs)
            run.use_clock(Clock.OPTIMIZER)
            step, result = run.step, original(optimizer, *args, **kwargs)
            if not hasattr(optimizer, "inner_optimizer"):
                run.tell("updated", (), ())
                run.tick(Clock.OPTIMIZER)
            elif run.step == step:
                skipped()
            return result

        return apply

    if sys.modules["keras.src.backend"].backend() == "torch":
        base = sys.modules["keras.src.optimizers.base_optimizer"].BaseOptimizer
        patch(undo, base, "apply", applying)
        patch(undo, sys.modules[SCALING_MODULE].LossScaleOptimizer, "apply", applying)
