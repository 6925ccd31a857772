"""What the commands need of a live program and of a cursor in a trace alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from tensorstep.core.capture.watch import Watch
from tensorstep.core.errors import TensorstepError
from tensorstep.core.filter import Filter
from tensorstep.core.model import Site, Tensor
from tensorstep.plugins.stepper.breakpoints import Breakpoint
from tensorstep.plugins.stepper.position import Position


@dataclass(frozen=True)
class Steps:
    """What `run` asks for: to the end of so many steps, or to a tensor that passes a filter."""

    times: int | None
    unwatched: bool
    filter: Filter | None
    sites: Callable[[Site], bool]
    tensors: Callable[[Tensor], bool]
    listing: str | None  # a command to show on arrival


class Breakpoints:
    """The watches that pause, by numbers that are never used again."""

    def __init__(self, remove: Callable[[Watch], None] = lambda watch: None) -> None:
        self._remove = remove
        self.numbered: dict[int, Watch] = {}
        self._count = 0

    def add(self, watch: Watch) -> int:
        self._count += 1
        self.numbered[self._count] = watch
        return self._count

    def discard(self, watch: Watch) -> None:
        self.numbered = {n: other for n, other in self.numbered.items() if other is not watch}
        self._remove(watch)

    def number_of(self, watch: Watch) -> int | None:
        return next((n for n, other in self.numbered.items() if other is watch), None)

    def chosen(self, numbers: list[int]) -> list[int]:
        """These numbers, checked; all if none is given."""
        for number in set(numbers) - self.numbered.keys():
            known = ", ".join(map(str, self.numbered)) or "none"
            raise TensorstepError(f"there is no breakpoint {number}; there are: {known}")
        return list(dict.fromkeys(numbers or self.numbered))


class Mover(ABC):
    """A move gives the new position; or None where the program has to run to get there."""

    @abstractmethod
    def position(self) -> Position: ...

    @abstractmethod
    def step(self, times: int) -> Position | None: ...

    @abstractmethod
    def next_line(self) -> Position | None: ...

    @abstractmethod
    def out_of_module(self) -> Position | None: ...

    @abstractmethod
    def cont(self, target: Breakpoint | None) -> Position | None: ...

    @abstractmethod
    def run_steps(self, steps: Steps) -> Position | None: ...


def reason_for(breakpoints: Breakpoints, watch: Watch) -> str:
    number = breakpoints.number_of(watch)
    reason = watch.name if number is None else f"breakpoint {number}: {watch.name}"
    problem = isinstance(watch, Breakpoint) and watch.problem
    return f"{reason}; its condition failed: {problem}" if problem else reason
