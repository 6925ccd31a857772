"""Expressions over tensors."""

from collections.abc import Callable, Mapping

from tensorstep.core.extensions import Command
from tensorstep.core.hookspecs import hookimpl


@hookimpl
def tensorstep_compile(expression: str) -> Callable[[Mapping[str, object]], object]:
    from tensorstep.plugins.evaluator.compiler import Expression

    return Expression(expression)


@hookimpl
def tensorstep_commands() -> list[Command]:
    from tensorstep.plugins.evaluator.command import EVAL

    return [EVAL]
