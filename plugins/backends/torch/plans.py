"""What to do with each PyTorch op, worked out once from its schema."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tensorstep.core.model import Role
from tensorstep.plugins.backends.torch import private


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ROLES = {
    Role.ALLOCATE: _names(
        "empty empty_like empty_strided empty_permuted new_empty new_empty_strided"
    ),
    Role.ENTER: _names("lift_fresh lift_fresh_copy set"),
    Role.CHECK: _names("isnan isinf isfinite isposinf isneginf assert_async"),
    Role.DECIDE: _names("gt ge lt le eq ne argmax argmin argsort bucketize searchsorted sign"),
    Role.SKIP_NAN: _names("nansum nanmean nanmedian nanquantile"),
    Role.MAP: _names(
        "to copy type_as gelu silu relu elu softplus leaky_relu hardtanh threshold dropout "
        "floor_divide unscale adam adamw sgd adagrad"
    ),
    Role.MOVE: _names(
        "where masked_fill masked_scatter masked_select cat concat stack index index_select "
        "index_put index_put_impl index_fill index_copy gather scatter take embedding clone "
        "contiguous reshape flatten repeat repeat_interleave tile flip roll triu tril diag "
        "diag_embed full full_like new_full fill scalar_tensor constant_pad_nd pad sort topk "
        "select_backward slice_backward select_scatter slice_scatter"
    ),
}
# The first argument is written without being read, or gives only a shape.
_IGNORES_FIRST = re.compile(
    r"(copy|fill|zero|set|uniform|normal|random|bernoulli|exponential|cauchy|geometric"
    r"|log_normal|foreach_zero|foreach_copy)_|\w+_like|new_\w+"
)
_PASSIVE = _names(
    "_unsafe_view unsafe_split unsafe_split_with_sizes unsafe_chunk resize_ resize_as_ "
    "record_stream is_same_size is_pinned _has_compatible_shallow_copy_type _nested_tensor_size"
)
PRODUCTS = _names("mm addmm bmm")  # these take conjugated operands as they are
_READS_OUT = _names("_local_scalar_dense item is_nonzero")
_ON_CONSTANTS = _names("equal view _local_scalar_dense")
_SETTINGS = _names("p ord alpha beta min max correction threshold negative_slope min_val max_val")
_ASSERTS = _names("multinomial binary_cross_entropy bernoulli poisson")
_FRAGILE = _names("div log log2 log10 log1p sqrt rsqrt exp pow reciprocal acos asin")


@dataclass(slots=True, eq=False)
class Plan:
    op: Any  # held, so that its id stays its own
    call: Callable[..., Any]
    name: str
    role: Role
    passive: bool  # it makes no new elements
    first: int  # of the arguments that are read
    numbers: frozenset[int]  # arguments where a Python number is an operand
    writes: Sequence[int | str]
    each: bool  # a foreach op: one op for each index of its lists
    reads_out: bool  # it gives the value to Python
    fragile: bool  # in place, and worth a copy of what it overwrites
    meets_constants: bool  # TorchScript runs it on the scalar tensors in its graphs
    routine: bool  # with finite operands, nothing about it needs care before it runs
    communicates: bool  # with other ranks
    asserts: bool  # its kernel ends all work on a GPU if it meets a NaN
    pads: bool  # its second result, on a GPU, is filled up with Inf

    def operands(self, args: Sequence[Any]) -> Iterator[Any]:
        """The tensors and numbers that the op reads."""
        for position in range(self.first, len(args)):
            arg = args[position]
            if isinstance(arg, Tensor) or (
                position in self.numbers and isinstance(arg, int | float)
            ):
                yield arg
            elif isinstance(arg, list | tuple):
                yield from (item for item in arg if isinstance(item, Tensor))

    def results(self, args: Sequence[Any], result: Any) -> list[Tensor]:
        """The tensors that it returned. cuDNN's RNN gives its weights' gradients as a list."""
        found: list[Any] = []
        for item in result if isinstance(result, list | tuple) else [result]:
            found += item if isinstance(item, list) else [item]
        if self.pads and found[1] is not None and not args[0].is_nested:
            found[1] = found[1][..., : args[0].shape[2]]  # one for each query
        return [tensor for tensor in found if isinstance(tensor, Tensor)]

    def written(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
        found: list[Any] = []
        for key in self.writes:
            arg = (
                kwargs.get(key) if isinstance(key, str) else args[key] if key < len(args) else None
            )
            found += arg if isinstance(arg, list | tuple) else [arg]
        if "batch_norm" in self.name and not any(arg is True for arg in args[5:6]):
            return []  # not training, so the running statistics are only read
        return [tensor for tensor in found if isinstance(tensor, Tensor)]


def plan_for(op: Any) -> Plan:
    namespace, raw, arguments = private.signature(op)
    name = _readable(raw)
    stem = name.removeprefix("foreach_").removeprefix("fused_").rstrip("_")
    tags = getattr(op, "tags", ())
    role = next((role for role, names in _ROLES.items() if stem in names), None)
    each = name.startswith(("foreach_", "fused_adam", "fused_sgd", "fused_adagrad", "unscale"))
    if role is None:
        pointwise = torch.Tag.pointwise in tags or (each and stem not in ("norm", "max"))
        role = Role.MAP if pointwise else Role.MIX
    view = getattr(op, "is_view", False) and not private.is_composite(op)
    passive = view or torch.Tag.inplace_view in tags or raw in _PASSIVE
    passive = (passive and role is not Role.ENTER) or namespace in ("profiler", "prim")
    writes: list[int | str] = [
        a.name if a.keyword_only else index
        for index, a in enumerate(arguments)
        if a.written and not (each and not a.type.startswith("List"))
    ]
    if re.fullmatch(r"(native_|cudnn_|miopen_)?batch_norm", raw):
        writes = [3, 4]  # the running statistics, which the schema does not own up to
    if namespace == "c10d" and raw.endswith("_"):
        writes, role = [0], Role.MIX
    communicates = namespace in ("c10d", "_c10d_functional")
    first = int(bool(_IGNORES_FIRST.fullmatch(name)) or role is Role.ENTER)
    numbers = frozenset(
        index
        for index, a in enumerate(arguments)
        if re.search("Tensor|number", a.type) and a.name not in _SETTINGS
    )
    reads_out, fragile = raw in _READS_OUT, bool(writes) and stem in _FRAGILE
    special = each or fragile or role in (Role.ALLOCATE, Role.ENTER) or namespace != "aten"
    pads = raw == "_scaled_dot_product_efficient_attention"
    routine = not special and not pads and writes in ([], [0])
    call = private.kernel(op)
    if role is Role.MIX and not passive and name not in PRODUCTS:
        call = private.with_lazy_conjugation(call)
    return Plan(
        op, call, name, role, passive, first, numbers, writes, each, reads_out, fragile,
        raw in _ON_CONSTANTS, routine, communicates, stem in _ASSERTS, pads,
    )  # fmt: skip


def _readable(name: str) -> str:
    """The name that users know an op by."""
    known = {
        "_local_scalar_dense": "item",
        "_to_copy": "to",
        "_safe_softmax": "softmax",
        "_amp_foreach_non_finite_check_and_unscale_": "unscale_",
    }
    name = known.get(name, name).lstrip("_").removeprefix("native_")
    name = re.sub(
        r"^scaled_dot_product_\w+?_attention(_for_cpu)?", "scaled_dot_product_attention", name
    )
    return re.sub(r"_forward$|(?<=_backward)_data$", "", name)
