"""Watches each test with its fixtures, and puts the verdict in pytest's report."""

from __future__ import annotations

import ast
import sys
from collections.abc import Generator
from types import FrameType
from typing import Any

import pytest
from _pytest.assertion.rewrite import rewrite_asserts

from tensorstep.core.capture.run import Run
from tensorstep.core.capture.settings import Settings
from tensorstep.core.capture.watch import Watch
from tensorstep.core.errors import TensorstepError, describe
from tensorstep.core.model import Role
from tensorstep.core.project import read_project
from tensorstep.core.registry import Registry
from tensorstep.core.wording import counted

_TITLE = "tensorstep"


class Watcher:
    """Certain harm fails a test. A NaN in its result is the test's own to judge."""

    def __init__(self, config: pytest.Config) -> None:
        try:
            read_project()
        except TensorstepError as error:
            raise pytest.UsageError(describe(error)) from None
        self._config = config
        self._registry = Registry()
        self._run: Run | None = None
        self._expects_them = False  # whether the test has asked if a NaN or Inf is one
        self._reports: list[Any] = []

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        if not item.get_closest_marker("no_tensorstep"):
            self._start(item)
        return (yield from self._watching())

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None]:
        return (yield from self._watching())

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        if self._run and (call.when != "setup" or not report.passed):
            run, self._run = self._run, None
            is_certain = run.outcome.verdict is not None
            run.finish(call.excinfo.value if call.excinfo else None)
            if report.passed and not is_certain and self._expects_them:
                run.outcome.verdict = None
            _amend(report, run, is_certain=is_certain)
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            if self._run:  # Ctrl-C, or pytest.exit
                run, self._run = self._run, None
                run.finish(KeyboardInterrupt())

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, _TITLE):  # also those of pytest-xdist's workers
            self._reports.append((report.nodeid, report.failed, getattr(report, _TITLE)))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        write = terminalreporter.write_line
        terminalreporter.section(_TITLE)
        harmed = [report for report in self._reports if report[2]["verdict"]]
        for test, failed, found in harmed:
            write(f"{test}: {found['brief']}" if failed else f"{test} did not fail, but:")
            if not failed:
                write(found["verdict"] + "\n")
        ops = sum(found["ops"] for _, _, found in self._reports)
        tests = counted(len(self._reports), "test")
        harm = f"harm in {len(harmed)}" if harmed else "no harm"
        write(f"{counted(ops, 'op')} checked in {tests}, {harm}." if ops else "No op was seen.")
        for gap in dict.fromkeys(gap for _, _, found in self._reports for gap in found["gaps"]):
            write(f"Note: {gap}.")

    def _start(self, item: pytest.Item) -> None:
        self._run = run = Run(self._registry, Settings(program=item.nodeid, keep_going=True))
        run.sources.rewrite = self._rewrite
        run.sources.own_roots += (str(item.path),)  # also where the tests are installed
        self._expects_them = False
        run.add(Watch(lambda site: site.role is Role.CHECK, after=self._asked, suspicious=True))
        run.start(_caller_of_hooks())

    def _asked(self, op: object) -> None:
        self._expects_them = True

    def _watching(self) -> Generator[None]:
        """Between a test's phases pytest prints tensors, and that is no part of the test."""
        if not (run := self._run):
            return (yield)
        run.busy = False
        try:
            return (yield)
        finally:
            run.busy = True

    def _rewrite(self, tree: ast.Module, source: str, filename: str) -> None:
        rewrite_asserts(tree, source.encode(), filename, self._config)
        for node in ast.walk(tree):  # the imports that pytest adds have no end
            if isinstance(node, ast.stmt | ast.alias) and node.end_lineno is None:
                node.end_lineno, node.end_col_offset = node.lineno, node.col_offset


def _caller_of_hooks() -> FrameType | None:
    """pytest's frame that runs both the fixtures and the test."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "runtestprotocol":
        frame = frame.f_back
    return frame


def _amend(report: Any, run: Run, *, is_certain: bool) -> None:
    outcome = run.outcome
    verdict, finding = outcome.verdict, outcome.verdict or outcome.failure
    text = str(run.session.render(finding)).rstrip() if finding else ""
    found = {"ops": outcome.ops, "gaps": outcome.gaps, "verdict": text if verdict else None}
    if verdict:
        place = verdict.culprit
        born = f" Born in {place.op} at {place.file}:{place.line}." if place else ""
        found["brief"] = verdict.headline + born
    setattr(report, _TITLE, found)
    if is_certain and report.passed:
        report.outcome, report.longrepr = "failed", text
        vars(report).pop("wasxfail", None)
    elif text and report.failed and hasattr(report.longrepr, "addsection"):
        report.longrepr.addsection(_TITLE, text)
    elif text:
        report.sections.append((_TITLE, text))
