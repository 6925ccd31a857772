"""Compiled copies of a body. They print nothing, and no result of the program comes from them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from tensorstep.core.model import Role
from tensorstep.plugins.backends.jax import primitives, private
from tensorstep.plugins.backends.jax.bodies import Body, Node

Known = dict[Any, Any]  # by register; and by node, what is known inside a shard_map


def results_of(body: Body, tensors: Sequence[Any]) -> Sequence[Any]:
    def results(*arguments: Any) -> list[Any]:
        registers = _evaluate(body, arguments)
        return [registers[register] for register in body.results]

    return _compiled(body, results)(*tensors)  # type: ignore[no-any-return]


def all_values(body: Body, tensors: Sequence[Any]) -> Known:
    """The output of every op. Inside a shard_map, with a first axis for the devices."""

    def values(*arguments: Any) -> Any:
        registers = _evaluate(body, arguments)
        inside = [_on_each_device(node, registers) for node in _mapped(body)]
        return _outputs(body, registers), inside

    outputs, inside = _compiled(body, values)(*tensors)
    return outputs | dict(zip(_mapped(body), inside, strict=True))  # type: ignore[no-any-return]


def state_after(
    body: Body, fixed: Sequence[Any], state: Sequence[Any], sequences: Sequence[Any], length: int
) -> Sequence[Any] | None:
    """Run these iterations of a scan. None unless all have the non-finite values of the first."""

    def leap(fixed: Any, state: Any, sequences: Any, numbers: Any) -> Any:
        def iterate(carry: Any, pieces: Any) -> tuple[Any, Any]:
            results, found = _probed(body, [*fixed, *carry, *pieces[0]])
            floats = [x for x in (*carry, *pieces[0], *results) if _is_inexact(x)]
            tests = (jnp.isnan, jnp.isinf)
            return results[: len(carry)], [found, *(t(x).sum() for x in floats for t in tests)]

        state, signs = jax.lax.scan(iterate, state, (sequences, numbers))
        return state, jnp.array([(sign == sign[0]).all() for sign in signs]).all()

    state, is_steady = _compiled(body, leap)(fixed, list(state), sequences, np.arange(length))
    return state if is_steady else None


def _is_inexact(tensor: Any) -> bool:
    return bool(jnp.issubdtype(jax.typeof(tensor).dtype, jnp.inexact))


def size_of_values(body: Body) -> int:
    if size_of_values not in body.memo:
        avals = [aval for aval in body.avals if isinstance(aval, private.ShapedArray)]
        body.memo[size_of_values] = sum(math.prod(x.shape) * x.dtype.itemsize for x in avals)
    return body.memo[size_of_values]  # type: ignore[no-any-return]


def decided_by_nan(body: Body, tensors: Sequence[Any]) -> bool:
    """Whether a NaN that shows in no result has decided one, as through an argmax."""

    def probe(*arguments: Any) -> Any:
        return _probed(body, arguments)[1]

    return _hides(body) and bool(_compiled(body, probe)(*tensors))


def hides_in_branches(body: Body) -> bool:
    """Whether it makes decisions where `decided_by_nan` does not look."""
    nodes = (node for node in body.all_nodes if node.name != "scan")
    return any(_hides(inner) for node in nodes for inner in node.bodies[node.name == "while" :])


def _compiled(body: Body, function: Callable[..., Any]) -> Any:
    if (compiled := body.copies.get(function.__name__)) is None:
        compiled = body.copies[function.__name__] = jax.jit(function)
    return compiled


def _evaluate(body: Body, arguments: Sequence[Any]) -> dict[int, Any]:
    registers = body.constants | dict(zip(body.arguments, arguments, strict=True))
    for node in body.nodes:
        if node.silent:
            outputs = private.rebind(node.silent, [registers[x] for x in node.inputs])
            registers.update(zip(node.outputs, outputs, strict=True))
    return registers


def _outputs(body: Body, registers: dict[int, Any]) -> dict[int, Any]:
    made = (register for node in body.nodes if node.silent for register in node.outputs)
    return {x: registers[x] for x in made if isinstance(registers[x], jax.Array)}


def _mapped(body: Body) -> list[Node]:
    return [node for node in body.nodes if node.name == "shard_map"]


def _on_each_device(node: Node, registers: dict[int, Any]) -> Any:
    [body], params = node.bodies, node.eqn.params
    axes = private.manual_axes(params)

    def values(*arguments: Any) -> Any:
        inside = _evaluate(body, arguments)
        wanted = _outputs(body, inside) | {x: inside[x] for x in body.arguments}
        return {register: tensor[None] for register, tensor in wanted.items()}

    mapped = jax.shard_map(
        values,
        mesh=params["mesh"],
        in_specs=tuple(params["in_specs"]),
        out_specs=PartitionSpec(axes),
        axis_names=frozenset(axes),
        check_vma=params["check_vma"],
    )
    return mapped(*(registers[register] for register in node.inputs))


def _hidden_operands(body: Body) -> set[int]:
    """The floats that decide a result, and whose NaN would not show in any."""
    if _hidden_operands not in body.memo:
        shown, wanted, hidden = set(body.results), set(body.results), set()
        for node in reversed(body.nodes):
            if wanted.isdisjoint(node.outputs) or node.role is Role.CHECK:
                continue
            if node.role is Role.DECIDE or node.name in ("sort", "top_k"):
                is_test = node.name in primitives.COMPARISONS and _is_scalar(body, node.outputs[0])
                counts = not is_test and not node.context.transposed and not node.is_derivative
                hidden |= set(filter(body.holds_floats, node.inputs)) if counts else set()
            elif node.name not in primitives.DROPPING and not shown.isdisjoint(node.outputs):
                shown.update(filter(body.holds_floats, node.inputs))
            wanted.update(node.inputs[node.name in ("select_n", "cond") :])
        body.memo[_hidden_operands] = hidden - shown - {*body.arguments, *body.constants}
    return body.memo[_hidden_operands]  # type: ignore[no-any-return]


def _is_scalar(body: Body, register: int) -> bool:
    return not body.avals[register].shape


def _hides(body: Body) -> bool:
    if _hides not in body.memo:
        loops = (node.bodies[0] for node in body.nodes if node.name == "scan")
        body.memo[_hides] = bool(_hidden_operands(body)) or any(map(_hides, loops))
    return body.memo[_hides]  # type: ignore[no-any-return]


def _probed(body: Body, arguments: Sequence[Any]) -> tuple[list[Any], Any]:
    registers = _evaluate(body, arguments)
    found = [jnp.isnan(registers[register]).any() for register in sorted(_hidden_operands(body))]
    for node in body.nodes:
        if node.name == "scan" and _hides(node.bodies[0]):
            found.append(_probed_loop(node, [registers[register] for register in node.inputs]))
    return [registers[register] for register in body.results], jnp.any(jnp.array(found))


def _probed_loop(node: Node, tensors: Sequence[Any]) -> Any:
    params = node.eqn.params
    start, count = params["num_consts"], params["num_carry"]

    def iterate(carry: list[Any], pieces: list[Any]) -> tuple[list[Any], Any]:
        results, found = _probed(node.bodies[0], [*tensors[:start], *carry, *pieces])
        return results[:count], found

    state, sequences = list(tensors[start : start + count]), list(tensors[start + count :])
    return jax.lax.scan(iterate, state, sequences, params["length"], params["reverse"])[1].any()
