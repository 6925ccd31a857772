"""CUDA graphs. An op that is captured does not run, and a read would break the capture."""

from contextlib import ExitStack
from typing import Any

import torch

from tensorstep.core.capture.run import Run
from tensorstep.core.capture.tracer import patch

_UNSEEN = "ops in CUDA graphs were not seen, and their results are checked where they are used"


def stand_aside_for_graphs(undo: ExitStack, run: Run) -> None:
    was_busy: list[bool] = []

    def beginning(original: Any) -> Any:
        def begin(*args: Any, **kwargs: Any) -> None:
            run.settle()
            run.window.values.freeze()
            original(*args, **kwargs)
            was_busy.append(run.busy)
            run.busy = True

        return begin

    def ending(original: Any) -> Any:
        def end(*args: Any, **kwargs: Any) -> None:
            try:
                original(*args, **kwargs)
            finally:
                run.busy = was_busy.pop() if was_busy else run.busy

        return end

    def replaying(original: Any) -> Any:
        def replay(*args: Any, **kwargs: Any) -> None:
            run.gap(_UNSEEN)
            original(*args, **kwargs)

        return replay

    patch(undo, torch.cuda.CUDAGraph, "capture_begin", beginning)
    patch(undo, torch.cuda.CUDAGraph, "capture_end", ending)
    patch(undo, torch.cuda.CUDAGraph, "replay", replaying)
