"""Compiled copies of a body. They print nothing, and no result of the program comes from them."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tensorstep.core.model import Role
from tensorstep.plugins.backends.jax import primitives, private
from tensorstep.plugins.backends.jax.bodies import Body, Node


def results_of(body: Body, tensors: Sequence[Any]) -> Sequence[Any]:
    def results(*arguments: Any) -> list[Any]:
        registers = _evaluate(body, arguments)
        return [registers[register] for register in body.results]

    return compiled(body, results)(*tensors)  # type: ignore[no-any-return]


def state_after(
    body: Body, fixed: Sequence[Any], state: Sequence[Any], sequences: Sequence[Any], length: int
) -> Sequence[Any] | None:
    """Run these iterations of a scan. None unless all have the non-finite values of the first."""

    def leap(fixed: Any, state: Any, sequences: Any, numbers: Any) -> Any:
        def iterate(carry: Any, pieces: Any) -> tuple[Any, Any]:
            results, signs = _with_signs(body, fixed, [*carry, *pieces[0]])
            return results[: len(carry)], signs

        state, signs = jax.lax.scan(iterate, state, (sequences, numbers))
        return state, (signs == signs[0]).all()

    state, is_steady = compiled(body, leap)(fixed, list(state), sequences, np.arange(length))
    return state if is_steady else None


def state_while_steady(
    node: Node, fixed: Sequence[Sequence[Any]], state: Sequence[Any]
) -> tuple[Sequence[Any], int]:
    """Run a while loop as long as its iterations have the non-finite values of the first.

    It gives the state that the last of them began with, and how many came before that one.
    """
    condition, body = node.bodies

    def steady(fixed: Any, state: Any) -> Any:
        def iterate(state: Any) -> tuple[Any, Any, Any]:
            results, signs = _with_signs(body, fixed[1], state)
            [going], decided = _probed(condition, [*fixed[0], *results])
            return results, jnp.all(going), jnp.append(signs, decided)

        def advance(carry: Any) -> Any:
            earlier, state, count, _ = carry
            results, going, signs = iterate(state)
            is_alike = (signs == first).all()
            last = jax.lax.cond(is_alike, lambda: state, lambda: earlier)
            return last, results, count + is_alike, is_alike & going

        results, going, first = iterate(state)
        start = state, results, np.int32(0), going
        state, _, count, _ = jax.lax.while_loop(lambda carry: carry[3], advance, start)
        return state, count

    state, count = compiled(body, steady, node.eqn.params["cond_jaxpr"])(fixed, list(state))
    return state, int(count)


def _with_signs(body: Body, fixed: Sequence[Any], varying: Sequence[Any]) -> tuple[list[Any], Any]:
    """Its results, and counts of the non-finite values that go in and come out."""
    results, found = _probed(body, [*fixed, *varying])
    floats = [x for x in (*varying, *results) if _is_inexact(x)]
    counts = [test(x).sum() for x in floats for test in (jnp.isnan, jnp.isinf)]
    return results, jnp.array([found, *counts], np.int32)


def _is_inexact(tensor: Any) -> bool:
    return bool(jnp.issubdtype(jax.typeof(tensor).dtype, jnp.inexact))


def decided_by_nan(body: Body, tensors: Sequence[Any]) -> bool:
    """Whether a NaN that shows in no result has decided one, as through an argmax."""

    def probe(*arguments: Any) -> Any:
        return _probed(body, arguments)[1]

    return _hides(body) and bool(compiled(body, probe)(*tensors))


def hides_in_branches(body: Body) -> bool:
    """Whether it makes decisions where `decided_by_nan` does not look."""
    nodes = (node for node in body.all_nodes if node.name != "scan")
    return any(_hides(inner) for node in nodes for inner in node.bodies[node.name == "while" :])


def compiled(body: Body, function: Callable[..., Any], *variant: Hashable, **options: Any) -> Any:
    if (copy := body.copies.get(key := (function.__name__, *variant))) is None:
        copy = body.copies[key] = jax.jit(function, **options)
    return copy


def _evaluate(body: Body, arguments: Sequence[Any]) -> dict[int, Any]:
    registers = body.constants | dict(zip(body.arguments, arguments, strict=True))
    for node in body.nodes:
        if node.silent:
            outputs = private.rebind(node.silent, [registers[x] for x in node.inputs])
            registers.update(zip(node.outputs, outputs, strict=True))
    return registers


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
    fixed, state, sequences = node.scan_operands(tensors)

    def iterate(carry: list[Any], pieces: list[Any]) -> tuple[list[Any], Any]:
        results, found = _probed(node.bodies[0], [*fixed, *carry, *pieces])
        return results[: len(state)], found

    return jax.lax.scan(iterate, state, sequences, params["length"], params["reverse"])[1].any()
