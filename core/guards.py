"""Wraps what a third party hands over, so that a fault in it is told with its package's name."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import is_dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Any

from tensorstep.core.document import Document, Span, Table, Text
from tensorstep.core.errors import TensorstepError
from tensorstep.core.extensions import Backend, Command, Result, RunOption, Subcommand
from tensorstep.core.faults import explain

if TYPE_CHECKING:
    from tensorstep.core.discovery import Plugin
    from tensorstep.core.filter import Filter
    from tensorstep.core.model import Tensor
    from tensorstep.core.trace.trace import Trace

_LINES_TRIED = 50  # of a Document, while its maker is known and another renderer can take over


def guarded(item: Any, plugin: Plugin) -> Any:
    """The item, or a copy that behaves the same until it fails. A malformed one is refused."""
    _check_names(item)
    who = _Who(getattr(item, "name", ""), plugin)
    if isinstance(item, Command):
        handler = guard(item.handler, who, _command_result)
        return replace(item, handler=handler, arguments=_optional(item.arguments, who))
    if isinstance(item, Subcommand):
        return replace(item, handler=guard(item.handler, who, lambda s: require(s or 0, int)))
    if isinstance(item, RunOption):
        return replace(item, check=_optional(item.check, who))
    if isinstance(item, Backend):
        return replace(
            item, attach=guard(item.attach, who, _tracer), load=_optional(item.load, who)
        )
    return _guarded_filter(item, plugin) if hasattr(item, "predicate") else item


def checked_answer(answer: Any, plugin: Plugin) -> Any:
    """The same for the answer to a hook that takes the first one."""
    if isinstance(answer, Document):
        _try_out(answer)
    elif hasattr(answer, "columns"):
        answer.read = guard(answer.read, _Who("the trace reader", plugin))
    return answer


def guard(
    function: Callable[..., Any],
    who: object,
    check: Callable[[Any], object] = lambda result: result,
    fault: type[TensorstepError] = TensorstepError,
) -> Callable[..., Any]:
    """A TensorstepError is the plugin's own message to the user, and passes."""
    require(function, Callable)

    def call(*arguments: object, **keywords: object) -> object:
        try:
            return check(function(*arguments, **keywords))
        except (TensorstepError, BrokenPipeError):
            raise
        except (Exception, SystemExit) as error:
            raise fault(f"{who} failed: {explain(error)}") from error

    call.__wrapped__ = function  # type: ignore[attr-defined]  # for inspect.signature
    return call


def require(item: Any, expected: Any, wanted: str = "") -> Any:
    if not isinstance(item, expected):
        kinds = getattr(expected, "__args__", [expected])
        wanted = wanted or " or ".join(kind.__name__ for kind in kinds)
        raise TypeError(f"it gave {type(item).__name__}, not {wanted}")
    return item


class _Who:
    """Text that is made only for a fault, as it reads the package's metadata."""

    def __init__(self, what: str, plugin: Plugin) -> None:
        self._what, self._plugin = what, plugin

    def __str__(self) -> str:
        return f"{self._what} of {self._plugin}"


def _optional(function: Callable[..., Any] | None, who: object) -> Callable[..., Any] | None:
    return function and guard(function, who)


def _check_names(item: Any) -> None:
    aliases = getattr(item, "aliases", ())
    if isinstance(aliases, str):
        raise TypeError(f"the aliases of {item.name} are one string, not a list")
    require(getattr(item, "help", ""), str, "a str as help")
    for name in (getattr(item, "name", ""), *aliases):
        require(name, str, "a str as a name")
        if isinstance(item, Command | Subcommand) and name.split() != [name]:
            raise ValueError(f"{name!r} is not one word, so nobody could type it")


def _try_out(document: Document) -> None:
    for block in require(document.blocks, Sequence):
        if isinstance(block, Text | Table):
            require(block.rows, Sequence)
        elif not hasattr(block, "lines"):
            require(block, Text, "a block such as Text or Table")
        if isinstance(block, Table) and block.rows:
            for cell in block.rows[0]:
                require(cell, str | Span, "a str or a Span as a cell")
    list(islice(document.lines(), _LINES_TRIED))


def _command_result(result: object) -> object:
    if isinstance(result, Document):
        _try_out(result)
    if result is None or is_dataclass(type(result)):
        return result
    return require(result, str | Result, "a str, a dataclass or a Document")


def _tracer(result: object) -> object:
    from tensorstep.core.capture.tracer import Tracer

    return require(result, Tracer)


def _truth(answer: object) -> bool:
    """Text, or work that has yet to be done, is true whatever it says."""
    if isinstance(answer, str | Iterator | Awaitable) and answer:
        require(answer, bool)
    return bool(answer)


def _guarded_filter(filter: Filter, plugin: Plugin) -> Filter:
    from tensorstep.core.filter import Filter, FilterError

    who, predicate = _Who(f"filter {filter.name}", plugin), require(filter.predicate, Callable)

    def passes(tensor: Tensor) -> bool:
        try:
            return _truth(predicate(tensor))
        except TensorstepError:
            raise
        except (Exception, SystemExit) as error:
            raise FilterError(f"{who} failed on {tensor.name}: {explain(error)}") from error

    def screen(trace: Trace) -> object:
        import numpy as np

        passed, asked = (np.asarray(rows, bool) for rows in filter.screen(trace))  # type: ignore[misc]
        if not passed.shape == asked.shape == (trace.columns.count,):
            raise ValueError("its screen did not give two answers for each row")
        return passed, asked

    def configured(made: object) -> Filter:
        return _guarded_filter(require(made, Filter), plugin)

    return replace(
        filter,
        predicate=passes,
        screen=filter.screen and guard(screen, who, fault=FilterError),
        configure=filter.configure and guard(filter.configure, who, configured),
    )
