"""Expressions over tensors."""

from collections.abc import Callable, Mapping

from tensorstep.core.hookspecs import hookimpl


@hookimpl
def tensorstep_compile(expression: str) -> Callable[[Mapping[str, object]], object]:
    from tensorstep.plugins.evaluator.compiler import Expression

    return Expression(expression)
