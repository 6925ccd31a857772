"""What every backend must do."""

import sys
import threading
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest

from tensorstep.core.capture.record import Op, Value
from tensorstep.core.capture.run import Run
from tensorstep.core.capture.settings import Settings
from tensorstep.core.capture.watch import Watch
from tensorstep.core.model import NAN, NEG_INF, POS_INF, Array, Frame, Role, Site
from tensorstep.core.registry import Registry
from tensorstep.core.trace.opening import open_trace

_CLEAN = np.array([[1.0, 2.0, 4.0], [0.5, 8.0, 16.0]], np.float32)
_NEGATIVE = np.array([[1.0, -2.0, 4.0], [0.5, 8.0, 16.0]], np.float32)


class _Seen(NamedTuple):
    name: str
    execution: int
    frame: Frame | None
    kinds: int
    form: tuple[str, tuple[int, ...]]
    value: Array
    id: int
    inputs: list[int]


class BackendSuite(ABC):
    """Subclass it as `TestSomething`, set `backend` to its name, and write the four methods.

    They stand for a user's program, so `log` and `add` must each run one op of the framework.
    `plugins` holds what to register, if the backend is not installed.
    """

    backend: str
    plugins: Iterable[object] = ()

    @abstractmethod
    def tensor(self, array: Array) -> Any:
        """The framework's tensor with these elements. It is called outside the run."""

    @abstractmethod
    def array(self, tensor: Any) -> Array:
        """The reverse, also called outside the run."""

    @abstractmethod
    def log(self, x: Any) -> Any: ...

    @abstractmethod
    def add(self, x: Any, y: Any) -> Any:
        """It must raise if the shapes do not fit."""

    # Observing

    def test_reports_ops_in_order_at_the_users_lines(self) -> None:
        run, seen = self._observe(_CLEAN)
        assert [_function(tensor) for tensor in seen] == ["log", "add"], seen
        assert run.outcome.ops >= 2 and not run.outcome.gaps, run.outcome

    def test_gives_values_types_and_shapes(self) -> None:
        log, add = self._observe(_CLEAN)[1]
        assert log.form == add.form == ("float32", (2, 3)), (log, add)
        np.testing.assert_allclose(log.value, np.log(_CLEAN), rtol=1e-5, atol=1e-6)
        np.testing.assert_allclose(add.value, np.log(_CLEAN) + _CLEAN, rtol=1e-5)

    def test_gives_edges(self) -> None:
        log, add = self._observe(_CLEAN)[1]
        assert log.id in add.inputs, (log, add)

    def test_names_are_the_same_from_run_to_run(self) -> None:
        first, second = ([t.name for t in self._observe(_CLEAN)[1]] for _ in range(2))
        assert first == second and len(set(first)) == 2, (first, second)

    def test_a_site_that_runs_again_is_a_new_execution(self) -> None:
        logs = self._observe(_CLEAN, times=3)[1][::2]
        assert [(t.name, t.execution) for t in logs] == [(logs[0].name, n) for n in range(3)], logs

    @pytest.mark.parametrize("deferred", [False, True])
    @pytest.mark.parametrize(
        ("element", "kinds"), [(1.0, 0), (-1.0, NAN), (0.0, NEG_INF), (np.inf, POS_INF)]
    )
    def test_tells_the_kind_of_a_value(self, element: float, kinds: int, deferred: bool) -> None:
        array = np.array([2.0, element], np.float32)
        log = self._observe(array, defer_checks=deferred)[1][0]
        assert log.kinds == kinds, log

    def test_a_trace_file_holds_what_ran(self, tmp_path: Path) -> None:
        path = tmp_path / "run.tstep"
        seen = self._observe(_NEGATIVE, output=path, values=True)[1]
        trace = open_trace(path)
        for tensor in seen:
            np.testing.assert_array_equal(trace[tensor.name].value(), tensor.value)
        assert trace[seen[0].name] in trace[seen[1].name].inputs
        assert trace.find("has_nan")[0].name == seen[0].name

    # Blame

    def test_a_nan_is_blamed_where_it_was_born(self) -> None:
        x = self.tensor(_NEGATIVE)
        with self._running() as run:
            self._program(x)
        birth = run.outcome.verdict and run.outcome.verdict.birth
        assert birth and birth.place.tensor == self._observe(_NEGATIVE)[1][0].name, run.outcome
        assert (birth.count, birth.index) == (1, (0, 1)), birth

    def test_a_healthy_program_raises_no_alarm(self) -> None:
        outcome = self._observe(_CLEAN)[0].outcome
        assert outcome.verdict is None and not outcome.absorbed, outcome

    # The program must not notice

    def test_results_are_unchanged(self) -> None:
        x = self.tensor(_NEGATIVE)
        with self._running(Watch(keep=True)):
            watched = self._program(x)
        plain = self._program(x)
        assert type(watched) is type(plain)
        np.testing.assert_array_equal(self.array(watched), self.array(plain))

    def test_an_error_in_an_op_reaches_the_program(self) -> None:
        x, y = self.tensor(_CLEAN), self.tensor(np.ones(7, np.float32))
        with pytest.raises(Exception) as plain:
            self.add(x, y)
        with pytest.raises(plain.type), self._running() as run:
            self.add(x, y)
        assert run.outcome.verdict is None, run.outcome

    def test_a_failing_watch_does_not_stop_the_program(self) -> None:
        x = self.tensor(_CLEAN)
        with self._running(Watch(observer=lambda value: 1 / 0)) as run:
            result = self._program(x)
        np.testing.assert_array_equal(self.array(result), self.array(self._program(x)))
        assert any("ZeroDivisionError" in gap for gap in run.outcome.gaps), run.outcome

    def test_stands_aside_while_the_debugger_computes(self) -> None:
        x = self.tensor(_CLEAN)
        with self._running() as run:
            run.busy = True
            self._program(x)
            run.busy = False
        assert run.outcome.ops == 0, run.outcome

    def test_another_thread_is_not_disturbed(self) -> None:
        x, results = self.tensor(_CLEAN), []
        with self._running():
            thread = threading.Thread(target=lambda: results.append(self._program(x)))
            thread.start()
            thread.join()
        np.testing.assert_array_equal(self.array(results[0]), self.array(self._program(x)))

    def test_leaves_nothing_behind(self) -> None:
        before = sys.gettrace(), sys.getprofile(), list(sys.meta_path)
        run = self._observe(_CLEAN)[0]
        count = run.count
        run.busy = False
        self._program(self.tensor(_CLEAN))
        assert run.count == count
        assert (sys.gettrace(), sys.getprofile(), list(sys.meta_path)) == before

    # Controlling. A backend that cannot must say so with `can_pause = False`.

    def test_announces_an_op_before_it_runs(self) -> None:
        x, events = self.tensor(_CLEAN), []

        def note(op: Op) -> None:
            events.append((_function(op.site), len(op.outputs)))

        with self._running(Watch(_is_op, before=note, after=note)) as run:
            self._program(x)
        expected = [("log", 0), ("log", 1), ("add", 0), ("add", 1)]
        can_pause = run.tracers[self.backend].can_pause
        assert events == (expected if can_pause else expected[1::2]), events

    def test_a_replaced_value_reaches_the_next_op(self) -> None:
        def replace(value: Value) -> None:
            if _function(value.site) == "log":
                value.replace(np.full_like(_CLEAN, 100))

        x = self.tensor(_CLEAN)
        with self._running(Watch(_is_op, observer=replace)) as run:
            result = self._program(x)
        if run.tracers[self.backend].can_pause:
            np.testing.assert_array_equal(self.array(result), _CLEAN + 100)
        else:
            assert any("cannot be replaced" in gap for gap in run.outcome.gaps), run.outcome

    def _program(self, x: Any) -> Any:
        with warnings.catch_warnings(action="ignore"):
            return self.add(self.log(x), x)

    @contextmanager
    def _running(self, *watches: Watch, **settings: Any) -> Iterator[Run]:
        registry = Registry()
        for plugin in self.plugins:
            registry.register(plugin)
        assert self.backend in registry.backends, f"there are only {list(registry.backends)}"
        run = Run(registry, Settings(keep_going=True, watch="", exclude="", **settings))
        for watch in watches:
            run.add(watch)
        run.start(sys._getframe(2).f_back)
        try:
            assert self.backend in run.tracers, f"it did not attach: {run.outcome.gaps}"
            yield run
        finally:
            run.finish(sys.exception())

    def _observe(self, array: Array, times: int = 1, **settings: Any) -> tuple[Run, list[_Seen]]:
        def note(value: Value) -> None:
            record = value.record
            facts = value.name, value.execution, value.site.frame, value.kinds
            edges = record.id, [source.id for source in record.inputs]
            seen.append(_Seen(*facts, (value.dtype, value.shape), value.value().copy(), *edges))

        seen: list[_Seen] = []
        x = self.tensor(array)
        with self._running(Watch(_is_op, observer=note), **settings) as run:
            for _ in range(times):
                self._program(x)
        return run, seen


def _is_op(site: Site) -> bool:
    """A backend may also report where data enters."""
    return site.role not in (Role.ENTER, Role.VARIABLE)


def _function(placed: Site | _Seen) -> str | None:
    return placed.frame.function if placed.frame else None
