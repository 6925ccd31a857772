"""Checks at native speed: a backend looks only where harm shows, and traces no op."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType
from typing import TYPE_CHECKING

from tensorstep.core.model import name_kinds
from tensorstep.core.verdict import Harm

if TYPE_CHECKING:
    from tensorstep.core.capture.run import Run

# Training has stalled when it has skipped so many updates in a row.
MOST_SKIPS = 50
MOST_LAST_SKIPS = 10  # with which a run may end
MOST_ONLY_SKIPS = 3  # where no update was ever applied


@dataclass(frozen=True)
class Sign:
    """A non-finite value where it matters. Its birth is unknown."""

    harm: Harm
    kinds: int
    subject: str  # as in "the loss"
    notes: tuple[str, ...] = ()
    line: tuple[CodeType, int] | None = None  # of the user's, where it showed
    skips: int = 0  # the updates in a row that it has cost, if that is the harm
    # Where the step cannot be made again, this lets a run's tracer judge what the step has left.
    examine: Callable[[Run], object] | None = None

    @property
    def what(self) -> str:
        return f"{name_kinds(self.kinds)} reached {self.subject}"


class Post(ABC):
    """What a sentry reports to. `updated` and `skipped` end a step."""

    @property
    @abstractmethod
    def on_duty(self) -> bool:
        """Whether the sentry is to check now."""

    @abstractmethod
    def updated(self, lingering: Sign | None) -> None:
        """An update was applied. `lingering` is harm if it never recovers."""

    @abstractmethod
    def skipped(self, sign: Sign | None, *, late: bool = False) -> None:
        """An update was left out. It is `late` if that shows only within the next step."""

    @abstractmethod
    def harmed(self, sign: Sign) -> None:
        """The harm is certain."""

    def doubted(self, sign: Sign) -> None:  # noqa: B027
        """The program may yet skip or clean this."""

    def ready(self) -> None:  # noqa: B027
        """The program has built an optimizer, so there will be updates to check."""

    def lost(self, why: str) -> None:  # noqa: B027
        """The sentry cannot follow this program."""


class Sentry(ABC):
    is_ready = False  # whether the program has an optimizer

    def when_free(self, action: Callable[[], object]) -> None:
        """Call it as soon as the framework's tracer may come or go."""
        action()

    @abstractmethod
    def close(self) -> None:
        """Leave the framework as it was found."""
