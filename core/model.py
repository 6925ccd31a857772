"""The framework-neutral vocabulary: where an op stands and what it made."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

# The kinds of non-finite value in a tensor are a sum of these bits. They are plain ints because
# they are tested once per op.
NAN: Final = 1
POS_INF: Final = 2
NEG_INF: Final = 4
INF: Final = POS_INF | NEG_INF
NON_FINITE: Final = NAN | INF
UNCHECKED: Final = 8


class Phase(StrEnum):
    FORWARD = "forward"
    BACKWARD = "backward"
    OPTIMIZER = "optimizer"
    INPUT = "input"


class Role(StrEnum):
    """What an op does with the elements of its operands. Blame needs nothing else about it."""

    MIX = "mix"  # an output element may depend on any operand element: matmul, sum, softmax
    MAP = "map"  # element by element, with broadcasting: add, exp
    MOVE = "move"  # picks or rearranges elements: where, cat, indexing, fill
    SKIP_NAN = "skip_nan"  # mixes, but leaves NaN out: nanmean
    DECIDE = "decide"  # turns floats into indices or truth: argmax, >, a cast to int
    CHECK = "check"  # asks whether values are finite: isnan, x != x
    ENTER = "enter"  # brings data in from outside
    ALLOCATE = "allocate"  # leaves its output uninitialised
    VARIABLE = "variable"  # a parameter, buffer, gradient or optimizer state, named by its path


class Frame(NamedTuple):
    """One level of a Python stack. `user` is false inside libraries."""

    file: str
    line: int
    function: str = ""
    user: bool = True


@dataclass(eq=False)
class Site:
    """An op at one place in the program. Sites that differ only in their callers share a name.

    `stack` runs from the outermost frame inwards; a backward op has its forward op's stack.
    Graph formats may also give `inputs` (tensor names), `control_inputs` and `attributes`.
    """

    name: str
    op: str
    scope: str = ""
    phase: Phase = Phase.FORWARD
    role: Role = Role.MIX
    stack: tuple[Frame, ...] = ()
    device: str = ""
    inputs: tuple[str, ...] = ()
    control_inputs: tuple[str, ...] = ()
    attributes: Mapping[str, str] = field(default_factory=dict)
    listed: bool = True  # false where its tensors are kept only for their edges
    aliases: tuple[str, ...] = ()  # of its outputs by slot, where a graph names these as well

    @property
    def frame(self) -> Frame | None:
        """The innermost frame of the user's own code."""
        return next((frame for frame in reversed(self.stack) if frame.user), None)

    def tensor_name(self, slot: int) -> str:
        return self.name if self.role is Role.VARIABLE else f"{self.name}:{slot}"


class Stats(NamedTuple):
    """Counts of elements, then figures over the finite ones. What is unknown is None."""

    nan: int | None = None
    neg_inf: int | None = None
    pos_inf: int | None = None
    zero: int | None = None
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    std: float | None = None

    @property
    def kinds(self) -> int:
        if self.nan is None:
            return UNCHECKED
        return NAN * bool(self.nan) | NEG_INF * bool(self.neg_inf) | POS_INF * bool(self.pos_inf)


class Tensor(ABC):
    """One output of one execution of an op, live or recorded."""

    __slots__ = ()

    @property
    @abstractmethod
    def site(self) -> Site: ...

    @property
    @abstractmethod
    def slot(self) -> int: ...

    @property
    @abstractmethod
    def step(self) -> int: ...

    @property
    @abstractmethod
    def execution(self) -> int:
        """How many times this name was produced before."""

    @property
    @abstractmethod
    def dtype(self) -> str: ...

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...] | None:
        """None where a dump does not tell."""

    @property
    @abstractmethod
    def device(self) -> str: ...

    @property
    @abstractmethod
    def kinds(self) -> int:
        """Which of NAN, POS_INF and NEG_INF it holds, or UNCHECKED."""

    @property
    @abstractmethod
    def stats(self) -> Stats: ...

    @abstractmethod
    def value(self) -> Array:
        """The elements, read-only. Raises NotRecordedError if they were not kept."""

    @property
    def name(self) -> str:
        return self.site.tensor_name(self.slot)

    @property
    def iterations(self) -> tuple[int, ...]:
        """That of each compiled loop which it was made in, from the outermost, where known."""
        return ()

    @property
    def op(self) -> str:
        return self.site.op

    def __repr__(self) -> str:
        return f"<Tensor {self.name} {self.dtype}{list(self.shape or ())} step {self.step}>"


def name_kinds(kinds: int) -> str:
    """'NaN', 'Inf', '-Inf', or 'NaN or Inf'."""
    infinity = "Inf" if kinds & POS_INF else "-Inf" if kinds & NEG_INF else ""
    return " or ".join(filter(None, ["NaN" if kinds & NAN else "", infinity]))


def kind_of(number: float) -> int:
    """The kind of one number; 0 if it is finite."""
    if number - number == 0:
        return 0
    return NAN if number != number else POS_INF if number > 0 else NEG_INF
