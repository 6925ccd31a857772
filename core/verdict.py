"""What a run came to: the harm and its culprit, or why there was none."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

from tensorstep.core.document import Document
from tensorstep.core.extensions import Result, View
from tensorstep.core.model import Frame, Phase, Tensor
from tensorstep.core.source import library_frame


class Harm(StrEnum):
    LOSS = "loss"
    PARAMETER = "parameter"
    STATE = "state"
    RESULT = "result"
    ERROR = "error"


class Cause(StrEnum):
    """Why a non-finite value came to be."""

    ACCIDENT = "accident"  # computed from finite operands
    UNINITIALISED = "uninitialised"
    DATA = "data"  # it entered the program that way
    LITERAL = "literal"  # the program wrote it on purpose
    RECEIVED = "received"  # from another rank, where it was born
    INJECTED = "injected"  # by the debugger's user, or a tap
    CONVERTED = "converted"  # a deliberate Inf turned into NaN
    PULLED = "pulled"  # a value that the forward pass masked got into a clean gradient


@dataclass(frozen=True)
class Place:
    """One execution of an op. `file` and `line` are the innermost frame of the user's code."""

    tensor: str
    op: str
    scope: str
    file: str | None
    line: int | None
    phase: Phase
    step: int
    execution: int
    rank: int = 0
    library: Frame | None = None  # the innermost frame of a library beneath the user's
    iterations: tuple[int, ...] = ()  # of the compiled loops around it, from the outermost

    @classmethod
    def of(cls, tensor: Tensor, rank: int = 0) -> "Place":
        site, frame = tensor.site, tensor.site.frame
        file, line = (frame.file, frame.line) if frame else (None, None)
        library = library_frame(site.stack)
        when = (site.phase, tensor.step, tensor.execution, rank)
        return cls(tensor.name, site.op, site.scope, file, line, *when, library, tensor.iterations)


@dataclass(frozen=True)
class Operand:
    """An operand as an op saw it. A Python number has no place."""

    place: Place | None
    dtype: str = ""
    shape: tuple[int, ...] = ()
    element: str | None = None  # its value at the output's first bad element
    min: float | None = None
    max: float | None = None
    non_finite: int = 0


@dataclass(frozen=True)
class Birth:
    """Where a non-finite value came to be, and what the op had to work with."""

    place: Place
    cause: Cause
    kinds: int
    dtype: str = ""
    size: int | None = None
    count: int | None = None
    index: tuple[int, ...] = ()  # of the first bad element, if `count` is known
    operands: tuple[Operand, ...] = ()
    reason: str = ""
    source: Place | None = None  # where the deliberate value that this op spoilt came from
    times: int = 1  # how often this site gave birth


@dataclass(frozen=True)
class Verdict:
    """Harm, and the birth that caused it. `path` holds the first and last ops between them.

    Where the birth was not seen, `statement` holds what is known instead.
    """

    harm: Harm
    headline: str
    step: int
    frame: Frame | None
    birth: Birth | None
    path: tuple[str, ...] = ()
    path_length: int = 0
    statement: tuple[str, ...] = ()  # the culprit's source, which begins at `statement_line`
    statement_line: int = 0

    @property
    def culprit(self) -> Place | None:
        return self.birth.place if self.birth else None


@dataclass(frozen=True)
class Sent:
    """A non-finite value that a rank handed to others. `story` tells how it came to be."""

    place: Place
    story: Verdict
    meant: bool = False  # it is a mask, or a gap in the data


@dataclass(frozen=True)
class Failure:
    """An op that raised the exception which ended the program."""

    place: Place
    message: str
    operands: tuple[Operand, ...] = ()


@dataclass
class Outcome(Result):
    """Everything that is known about a run apart from its tensors."""

    ops: int = 0
    steps: int = 0
    skipped: int = 0
    verdict: Verdict | None = None
    failure: Failure | None = None
    match: Place | None = None  # the first tensor that passed a filter which stops the run
    absorbed: list[Birth] = field(default_factory=list)  # the first birth of each harmless site
    gaps: list[str] = field(default_factory=list)  # what was not seen, or ran differently
    sent: list[Sent] = field(default_factory=list)

    def document(self, view: View) -> Document:
        """The closing line where no plugin has judged the run."""
        parts = [f"{self.ops:,} ops seen, and not checked for NaN or Inf", *self.gaps]
        return Document.of(f"tensorstep: {'; '.join(parts)}.")

    def as_json(self) -> dict[str, Any]:
        culprit = self.verdict.culprit if self.verdict else None
        return {
            "culprit": _place_as_json(culprit),
            "harm": self.verdict.harm.value if self.verdict else None,
            "absorbed": sum(birth.times for birth in self.absorbed),
            "match": _place_as_json(self.match),
            "failed_op": _place_as_json(self.failure.place if self.failure else None),
            "ops": self.ops,
            "steps": self.steps,
            "skipped": self.skipped,
            "gaps": self.gaps,
        }


def _place_as_json(place: Place | None) -> dict[str, Any] | None:
    if place is None:
        return None
    return asdict(place) | {"library": place.library._asdict() if place.library else None}


class Stop(BaseException):
    """Unwinds the program. It is no Exception, so that `except Exception` lets it pass."""


class HarmError(Stop):
    """A NaN or Inf did harm. The message is the verdict as text."""

    def __init__(self, verdict: Verdict, text: str = "") -> None:
        super().__init__(verdict, text)
        self.verdict = verdict

    def __str__(self) -> str:
        return str(self.args[1] or self.verdict.headline)
