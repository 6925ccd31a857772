"""The elements that a picture is of."""

from argparse import ArgumentParser, Namespace
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorstep.core.document import Line, Span, Style
from tensorstep.core.elements import is_numeric
from tensorstep.core.errors import TensorstepError
from tensorstep.core.grammar import quote
from tensorstep.core.model import Array, Stats
from tensorstep.core.session import Session
from tensorstep.core.spans import stats_line, tensor_span
from tensorstep.core.wording import format_type


@dataclass(frozen=True)
class Subject:
    """`shape` and `stats` are those of the slice."""

    name: str
    slice: str
    step: int
    execution: int
    executions: int
    dtype: str
    shape: tuple[int, ...]
    stats: Stats
    array: Array = field(repr=False)

    def heading(self) -> list[Line]:
        when = f", step {self.step}"
        if self.executions > 1:
            when += f", execution {self.execution} (-n chooses)"
        line: list[str | Span] = [
            tensor_span(self.name, self.execution),
            Span(self.slice, Style.STRONG),
            f"  {format_type(self.dtype, self.shape)}{when}",
            ", by magnitude" * (self.array.dtype.kind == "c"),
        ]
        return [line, stats_line(self.stats)]


def add_subject(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME[SLICES]", help="a tensor, as for `pt`")
    parser.add_argument("-n", "--number", type=int, metavar="I", help="which execution")


def subject_of(session: Session, args: Namespace) -> Subject:
    """What `pt` would print, but the last execution where that would list them."""
    number = -1 if args.number is None and not session.trace.stopped else args.number
    printed = result_of(session, "pt -a", args.name, number)
    array = printed.value
    if not is_numeric(array.dtype):
        raise TensorstepError(f"{printed.name} is {printed.dtype}; only numbers can be drawn")
    if not array.size:
        raise TensorstepError(f"{printed.name}{printed.slice} has no elements")
    when = printed.step, printed.execution, printed.executions
    return Subject(
        printed.name, printed.slice, *when, printed.dtype, array.shape, printed.stats, array
    )


def result_of(session: Session, command: str, name: str | None, number: int | None) -> Any:
    """The result of another plugin's command on a tensor."""
    execution = "" if number is None else f" -n {number}"
    response = session.execute(command + execution + (f" -- {quote(name)}" if name else ""))
    if response.error is not None:
        raise TensorstepError(response.error.replace("(-s shows", "(`pt -s` shows"))
    return response.result


def as_reals(array: Array) -> Array:
    """As float64; complex numbers by magnitude, which is NaN if either part is."""
    with np.errstate(all="ignore"):
        if array.dtype.kind != "c":
            return array.astype(np.float64)
        size = np.minimum(np.abs(array.astype(np.complex128)), np.finfo(np.float64).max)
        return np.select([np.isnan(array), np.isinf(array)], [np.nan, np.inf], size)
