"""Taps: a user's function that is called with each matching tensor, and may replace it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from numbers import Number
from types import SimpleNamespace
from typing import Any

import numpy as np

from tensorstep.core.capture.record import Op, Value
from tensorstep.core.capture.replacing import replace_value
from tensorstep.core.capture.run import Run
from tensorstep.core.errors import TensorstepError
from tensorstep.core.faults import notice
from tensorstep.core.figures import is_figure, show_figure
from tensorstep.core.model import Array, Role, Site
from tensorstep.core.verdict import Stop
from tensorstep.plugins.stepper.breakpoints import Placed

_PYPLOT = "matplotlib.pyplot"


class Context(SimpleNamespace):
    """Keeps what is set on it, as attributes or as items."""

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __setitem__(self, key: str, value: object) -> None:
        vars(self)[key] = value

    def __contains__(self, key: str) -> bool:
        return key in vars(self)

    def get(self, key: str, default: object = None) -> Any:
        return vars(self).get(key, default)

    def setdefault(self, key: str, default: object = None) -> Any:
        return vars(self).setdefault(key, default)


class Tap(Placed):
    """Calls `function(context, array)`. It lasts until `remove`, or the end of a `with` block.

    `context` keeps whatever is set on it, and has the tensor's `name`, `step` and `execution`.
    """

    def __init__(self, pattern: str, function: Callable[[Any, Array], object]) -> None:
        if not callable(function):
            raise TensorstepError(f"a tap needs a function of (context, value), not {function!r}")
        super().__init__(pattern)
        self.context = Context()
        self.lasting = self.replaces = True
        self.after, self.name = self._call, f"the tap on {self.spec.text}"
        self._function = function
        self._runs: list[Run] = []

    def added(self, run: Run) -> None:
        super().added(run)
        self._runs = [*(r for r in self._runs if r is not run and not r.finished), run]

    def matches(self, site: Site) -> bool:
        return site.role is not Role.ALLOCATE and super().matches(site)

    def finish(self, error: BaseException | None) -> None:
        if unfinished := [run for run in self._runs if not run.finished]:
            self.added(unfinished[-1])  # it was lent to an inner run, or is taken over by the next
        elif self.run and not self.run.signal:
            self._report(self.run)

    def remove(self) -> None:
        runs, self._runs = self._runs, []
        for run in (run for run in runs if not run.finished):
            run.remove(self)
            if run is runs[0]:
                self._report(run)
            is_needed = run.settings.frontend or any(isinstance(w, Tap) for w in run.watches)
            if run.settings.ambient and not is_needed:
                run.finish(Stop())

    def __enter__(self) -> Tap:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def _report(self, run: Run) -> None:
        if not self.hits and not run.detached:
            notice(f"{self.name} never matched: {self.why_unmatched(list(run.sites), run.step)}")

    def _call(self, op: Op) -> None:
        for value in self.passing(op):
            if (array := value.array()) is not None:
                self.hits += 1
                self._tap(value, np.array(array))

    def _tap(self, value: Value, array: Array) -> None:
        vars(self.context).update(name=value.name, step=value.step, execution=value.execution)
        before = _figure_numbers()
        result = self._function(self.context, array)
        drawn = sorted(_figure_numbers() - before)
        figures = [sys.modules[_PYPLOT].figure(number) for number in drawn]
        if is_figure(result):
            figures = list(dict.fromkeys([result, *figures]))
        for number, figure in enumerate(figures):
            show_figure(_FigureKey((self, value.name, number)), figure)
        if self.run and _is_replacement(result, array):
            replace_value(self.run, value, result)
            self.run.gap(f"{self.name} replaced values")


class _FigureKey(tuple[Tap, str, int]):
    def __str__(self) -> str:
        return self[1]


def _is_replacement(result: object, old: Array) -> bool:
    """A lambda also hands back what `plt.hist` or `file.write` gave it, which is no new value."""
    if isinstance(result, list):
        return bool(result) and all(isinstance(item, Number | list) for item in result)
    return hasattr(result, "__array__") or (isinstance(result, float) and not old.ndim)


def _figure_numbers() -> set[int]:
    return set(sys.modules[_PYPLOT].get_fignums()) if _PYPLOT in sys.modules else set()
