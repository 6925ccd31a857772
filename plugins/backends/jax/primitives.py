"""What JAX's primitives mean in the neutral model."""

from typing import Any

from tensorstep.core.model import Role


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Their jaxpr is run in place, as a function call is.
CALLS = _names("jit closed_call call core_call custom_jvp_call custom_vjp_call remat2")
# The parameters that hold their jaxprs.
CONTROL_FLOW = {
    "scan": ("jaxpr",),
    "while": ("cond_jaxpr", "body_jaxpr"),
    "cond": ("branches",),
    "shard_map": ("jaxpr",),
}
PAIRWISE = _names("device_put optimization_barrier")  # each output is the operand in its place
FOREIGN = _names("pure_callback io_callback ffi_call pallas_call call_exported")
COMPARISONS = _names("eq ne lt le gt ge")
# A NaN in an operand need not show in the result.
DROPPING = _names("select_n gather slice dynamic_slice dynamic_update_slice scatter top_k cond")

_PRIMITIVES = {
    Role.MOVE: """
        all_gather all_to_all broadcast_in_dim concatenate copy copy_p device_put dynamic_slice
        dynamic_update_slice expand_dims gather get name optimization_barrier pad ppermute pvary
        reshape reshard rev scatter select_n sharding_constraint slice sort split squeeze stack
        stop_gradient swap tile transpose unstack
    """,
    Role.MAP: """
        abs acos acosh add add_any asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt ceil clamp
        complex conj convert_element_type cos cosh digamma div erf erf_inv erfc exp exp2 expm1 floor
        igamma igammac imag integer_pow lgamma log log1p logistic max min mul neg nextafter
        polygamma pow real reduce_precision regularized_incomplete_beta rem round rsqrt sign sin
        sinh sqrt square sub tan tanh zeta
    """,
    Role.DECIDE: "argmax argmin eq ge gt le le_to lt lt_to ne",
    Role.CHECK: "is_finite",
}
_ROLES = {name: role for role, names in _PRIMITIVES.items() for name in names.split()}


def role_of(name: str, params: dict[str, Any], *, tests_finiteness: bool = False) -> Role:
    """`tests_finiteness`: its operands are one and the same, or one is infinity."""
    if name == "convert_element_type" and params["new_dtype"].kind in "iub":
        return Role.DECIDE
    if tests_finiteness and name in ("eq", "ne"):
        return Role.CHECK
    return _ROLES.get(name, Role.MIX)
