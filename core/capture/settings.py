"""How a run is configured."""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

from tensorstep.core.errors import TensorstepError, compile_pattern
from tensorstep.core.project import read_harmless, read_project

if TYPE_CHECKING:
    from tensorstep.core.document import Document
    from tensorstep.core.rank import Rank
    from tensorstep.core.session import Session

GIB = 1 << 30


@dataclass
class Settings:
    program: str = ""
    launched: bool = False  # the program starts after the run, so none of its code is loaded yet
    rank: Rank | None = None  # where the process is one of a distributed job
    output: Path | None = None
    force: bool = False
    values: bool = False
    embed_source: bool = False
    disk_budget: int | None = None  # bytes; by default 10 GiB, or half of the free space
    memory_budget: int = 0  # bytes of values that are kept for the debugger; by default 1 GiB
    keep_last: int | None = None  # steps to hold for the output, in place of writing them all
    every: int = 1  # only each so-manyth step is traced
    watch: str | None = None
    exclude: str | None = None
    harmless: Sequence[str] = ()  # sites that are never to blame; see `is_harmless`
    keep_going: bool = False
    defer_checks: bool = False  # read checks in batches on the CPU too, as on a GPU
    # Shows a finding when it is made. Without it, a finding is only raised.
    show: Callable[[Document], object] | None = None
    # Opened where the run pauses, if `script` is given or there is a terminal.
    frontend: Callable[[Session], object] | None = None
    attended: bool = False  # or always: it reads standard input, or takes its commands elsewhere
    ambient: bool = False  # no call or block encloses the run: it lasts until exit, or the next run
    script: Sequence[str] | None = None
    options: Namespace = field(default_factory=Namespace)  # those that plugins add to `run`

    def __post_init__(self) -> None:
        """What was not given is the project's, from pyproject.toml."""
        project = read_project()
        for name in ("watch", "exclude", "disk_budget"):
            if getattr(self, name) is None:
                setattr(self, name, getattr(project, name))
        self.memory_budget = self.memory_budget or project.memory_budget or GIB
        self.harmless = read_harmless(self.harmless or project.harmless)
        for pattern in filter(None, (self.watch, self.exclude)):
            compile_pattern(pattern)
        _require_count("every", self.every)
        if self.keep_last is not None:
            _require_count("keep_last", self.keep_last)

    def lists(self, name: str) -> bool:
        """Whether a tensor of this name is recorded."""
        wanted = not self.watch or re.match(self.watch, name)
        return bool(wanted) and not (self.exclude and re.match(self.exclude, name))


def _require_count(name: str, count: object) -> None:
    if not isinstance(count, Integral) or isinstance(count, bool) or int(count) < 1:
        raise TensorstepError(f"{name} takes a number of steps, 1 or more, not {count!r}")
