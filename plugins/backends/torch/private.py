"""Every private interface of PyTorch that the backend uses."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils import _python_dispatch
from torch.utils.data._utils import worker

COMPILER_MODULE = "torch._dynamo"
COMPILED_WRAPPER = "compile_wrapper"  # the function through which compiled code is called
COMPILED_PREFIX = "_orig_mod"  # the attribute under which a compiled module keeps the original
BACKWARD_ENTRY = (torch.autograd, "_engine_run_backward")
TRACE_CHECK = (torch.jit._trace, "_check_trace")  # compares the constants of two traced graphs

current_node: Callable[[], Any] = torch._C._current_autograd_node
next_node_number: Callable[[], int] = torch._C._autograd._get_sequence_nr
other_modes: Callable[[], int] = torch._C._len_torch_dispatch_stack
worker_loop: Callable[..., None] = worker._worker_loop  # what a DataLoader's worker runs


class Argument(NamedTuple):
    name: str
    type: str
    written: bool
    keyword_only: bool


def set_worker_loop(loop: Callable[..., None]) -> None:
    worker._worker_loop = loop


def node_number(node: Any) -> int:
    return node._sequence_nr()  # type: ignore[no-any-return]


def dispatches_itself(kind: type[torch.Tensor]) -> bool:
    """Whether a subclass, such as DTensor, runs its ops on other tensors."""
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def local_shard(tensor: torch.Tensor) -> torch.Tensor | None:
    """This rank's part of a DTensor."""
    return getattr(tensor, "_local_tensor", None)


def is_view(tensor: torch.Tensor) -> bool:
    return tensor._is_view()


def is_lazy_zero(tensor: torch.Tensor) -> bool:
    """Autograd's zeros have no memory, and inside a mode a kernel that reads them crashes."""
    return tensor._is_zerotensor()


def with_numbers_wrapped(op: Any, args: Sequence[Any]) -> list[Any]:
    """A mode gets TorchScript's scalar tensors as numbers, which most ops refuse to take back."""
    return [
        torch.tensor(arg, dtype=torch.float64 if type(arg) is float else None)
        if argument.type == "Tensor" and isinstance(arg, int | float)
        else arg
        for argument, arg in zip(signature(op)[2], args, strict=False)
    ]


def sparse_values(tensor: torch.Tensor) -> torch.Tensor:
    """Unlike `values`, this takes a tensor that is not coalesced."""
    return tensor._values()


def member(module: torch.nn.Module, name: str) -> torch.Tensor | None:
    """A parameter or buffer, ten times as quickly as getattr finds it."""
    members = module._parameters if name in module._parameters else module._buffers
    return members[name] if name in members else None  # noqa: SIM401 (TorchScript has no get)


def norms(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    return list(torch._foreach_norm(tensors))


def restore_saved_module_call() -> None:
    """If torch.fx was imported during a run, it took our `Module.__call__` for the original."""
    if tracing := sys.modules.get("torch.fx._symbolic_trace"):
        vars(tracing)["_orig_module_call"] = torch.nn.Module.__call__


def call_module(module: Any) -> Callable[..., Any]:
    """What `Module.__call__` calls. Calling it directly keeps the stack as deep as it was."""
    return module._compiled_call_impl or module._call_impl  # type: ignore[no-any-return]


def kernel(op: Any) -> Callable[..., Any]:
    return getattr(op, "_op", op)  # type: ignore[no-any-return]


def with_lazy_conjugation(call: Callable[..., Any]) -> Callable[..., Any]:
    """Inside a mode, a kernel's own `conj()` views are silently read as not conjugated."""
    keys = torch._C.DispatchKey

    def guarded(*args: Any, **kwargs: Any) -> Any:
        if not (args and isinstance(args[0], torch.Tensor) and args[0].is_complex()):
            return call(*args, **kwargs)
        excluded = torch._C._dispatch_tls_local_exclude_set()
        excluded = excluded.remove(keys.Conjugate).remove(keys.Negative)
        with torch._C._ForceDispatchKeyGuard(torch._C._dispatch_tls_local_include_set(), excluded):
            return call(*args, **kwargs)

    return guarded


def signature(op: Any) -> tuple[str, str, list[Argument]]:
    """The namespace, name and arguments of an op. A higher-order op declares no arguments."""
    if not isinstance(op, torch._ops.OpOverload):
        return "higher_order", op.name(), []
    namespace, _, name = op._schema.name.partition("::")
    arguments = [
        Argument(a.name, str(a.type), bool(a.alias_info and a.alias_info.is_write), a.kwarg_only)
        for a in op._schema.arguments
    ]
    return namespace, name, arguments


def is_composite(op: Any) -> bool:
    """Such ops arrive only under inference_mode, and may or may not return a view."""
    return op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)  # type: ignore[no-any-return]


class Mode(_python_dispatch.TorchDispatchMode):  # type: ignore[no-untyped-call]
    """A dispatch mode that can be switched on and off out of order."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.active = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # no wrapper around the handler: nothing is compiled meanwhile

    def resume(self) -> None:
        if not self.active:
            self.active = True
            torch._C._push_on_torch_dispatch_stack(self)

    def suspend(self) -> None:
        """Take the mode off this thread's stack, wherever in it the mode stands."""
        if self.active:
            self.active = False
            stack = _python_dispatch._get_current_dispatch_mode_stack()
            above = stack[stack.index(self) :] if self in stack else []
            for _ in above:
                _python_dispatch._pop_mode()
            for mode in above[1:]:
                _python_dispatch._push_mode(mode)

    def suspend_when_possible(self) -> None:
        """Inside an op or a backward pass the stack is a copy, and the mode would come back."""

        def is_possible() -> bool:
            stack = _python_dispatch._get_current_dispatch_mode_stack()
            return current_node() is None and self in stack

        def wait(*event: object) -> None:
            if is_possible():
                sys.setprofile(previous)
                self.active = True
                self.suspend()

        if self.active and not is_possible():
            previous = sys.getprofile()
            sys.setprofile(wait)


def unwatched() -> Any:
    """A context in which our own ops reach no mode and no tensor subclass."""
    return torch._C._DisableTorchDispatch()
