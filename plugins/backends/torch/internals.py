"""The private interfaces of PyTorch that checking at native speed uses."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import Module

F = TypeVar("F", bound=Callable[..., Any])

MODULE_PLUMBING = frozenset(vars(Module())) - {"training"}
NORMALISATION = torch.nn.modules.batchnorm._NormBase
# The methods of a process group. Without the first kind, each rank is left with its own values.
LOCAL_COLLECTIVES = ("allreduce", "allreduce_coalesced", "broadcast", "reduce", "barrier")
JOINT_COLLECTIVES = ("allgather", "all_gather", "reduce_scatter", "alltoall", "all_to_all",
                     "gather", "scatter", "send", "recv", "monitored_barrier")  # fmt: skip

flatten: Callable[[list[Tensor]], Tensor] = torch._C._nn.flatten_dense_tensors
beneath_autograd: Callable[[], Any] = torch._C._AutoDispatchBelowAutograd  # quicker than no_grad


def never_compiled(function: F) -> F:
    return torch._disable_dynamo(function)  # type: ignore[attr-defined, return-value]


def frame_not_compiled(function: F) -> F:
    """What it calls may still be compiled. This does not import the compiler."""
    frames: Any = torch._C._dynamo.eval_frame
    actions = frames._FrameAction
    strategy = frames._FrameExecStrategy(actions.SKIP, actions.DEFAULT)
    frames.set_code_exec_strategy(function.__code__, strategy)
    return function


@frame_not_compiled
def is_being_traced(roots: Any) -> bool:
    """Whether the compiler or torch.func differentiates these, and not the program."""
    root = roots[0] if roots else None
    if not isinstance(root, Tensor) or torch._C._functorch.is_functorch_wrapped_tensor(root):
        return True
    return type(root).__name__ in ("FakeTensor", "FunctionalTensor")


def version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def local_part(tensor: Tensor) -> Tensor:
    """This rank's shard of a DTensor."""
    return getattr(tensor, "_local_tensor", tensor)


def is_sharded(parameter: Tensor) -> bool:
    return hasattr(parameter, "_local_tensor") or hasattr(parameter, "_fsdp_flattened")


def buffers_of(module: Module) -> dict[str, Tensor | None]:
    return module._buffers


def has_gradient_hooks(parameter: Tensor) -> bool:
    return bool(parameter._backward_hooks or parameter._post_accumulate_grad_hooks)


def has_scaled(scaler: torch.amp.GradScaler) -> bool:
    return scaler.is_enabled() and scaler._scale is not None


def forget_step(scaler: torch.amp.GradScaler) -> None:
    """As `update` does: it would else take the next gradients to be unscaled already."""
    if scaler.is_enabled():
        scaler._per_optimizer_states.clear()


def on_device(arguments: Any, device: Any) -> Any:
    return torch.utils._pytree.tree_map_only(Tensor, lambda tensor: tensor.to(device), arguments)


def job_store() -> Any:
    return torch.distributed.distributed_c10d._get_default_store()


def finished_work() -> Any:
    future: torch.futures.Future[list[Tensor]] = torch.futures.Future()
    future.set_result([])
    return torch._C._distributed_c10d._create_work_from_future(future)  # type: ignore[attr-defined]
