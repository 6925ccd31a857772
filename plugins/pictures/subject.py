"""The elements that a picture is of."""

from argparse import ArgumentParser, Namespace
from dataclasses import dataclass, field

import numpy as np

from tensorstep.core.document import Line, Span, Style
from tensorstep.core.elements import is_numeric
from tensorstep.core.errors import TensorstepError
from tensorstep.core.model import Array, Stats
from tensorstep.core.session import Session
from tensorstep.core.slices import executions_and_slices, sliced_value
from tensorstep.core.spans import stats_line, tensor_span
from tensorstep.core.statistics import statistics
from tensorstep.core.trace.pairing import shown_name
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
    """What `pt` would print, but the latest execution where that would list them."""
    executions, slices = executions_and_slices(session, args.name)
    tensor = executions.latest() if args.number is None else executions.execution(args.number)
    name, array = shown_name(tensor, session.pairing), sliced_value(tensor, slices)
    if not is_numeric(array.dtype):
        raise TensorstepError(f"{name} is {tensor.dtype}; only numbers can be drawn")
    if not array.size:
        raise TensorstepError(f"{name}{slices} has no elements")
    when = tensor.step, tensor.execution, len(executions)
    stats = statistics(array) if slices else tensor.stats
    return Subject(name, slices, *when, tensor.dtype, array.shape, stats, array)


def as_reals(array: Array) -> Array:
    """As float64; complex numbers by magnitude, which is NaN if either part is."""
    with np.errstate(all="ignore"):
        if array.dtype.kind != "c":
            return array.astype(np.float64)
        size = np.minimum(np.abs(array.astype(np.complex128)), np.finfo(np.float64).max)
        return np.select([np.isnan(array), np.isinf(array)], [np.nan, np.inf], size)
