"""PyTorch's modes are per thread. This takes them from one thread to another."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import torch


def current_modes() -> AbstractContextManager[None]:
    grad, inference = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
    device, threads = torch.get_default_device(), torch.get_num_threads()
    cached = torch.is_autocast_cache_enabled()
    kinds = filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps", "xpu"))
    autocasts = {kind: torch.get_autocast_dtype(kind) for kind in kinds}
    stream = torch.cuda.current_stream() if torch.cuda.is_initialized() else None  # type: ignore[no-untyped-call]

    @contextmanager
    def in_force() -> Iterator[None]:
        with ExitStack() as modes:
            torch.set_num_threads(threads)
            modes.enter_context(torch.inference_mode(inference))
            modes.enter_context(torch.set_grad_enabled(grad))
            for kind, dtype in autocasts.items():
                modes.enter_context(torch.autocast(kind, dtype, cache_enabled=cached))
            if device.type != "cpu":
                modes.enter_context(device)
            if stream:
                torch.cuda.set_stream(stream)
            yield

    return in_force()
