"""Runs commands against a trace, without a terminal."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from numpy.typing import ArrayLike

from tensorstep.core.registry import Registry
from tensorstep.core.session import Session
from tensorstep.core.trace.arrays import Entry as Entry, build_trace as build_trace
from tensorstep.core.trace.trace import Trace
from tensorstep.frontends.json import to_json


class Debugger:
    """A session on a trace, or on what `build_trace` takes.

    It has the installed plugins, and for itself alone `plugins`: anything that `ts.register` takes.
    A command that fails, or a plugin's fault, raises AssertionError.
    """

    def __init__(
        self,
        trace: Trace | Mapping[str, ArrayLike] | Iterable[Entry] = (),
        *,
        plugins: Iterable[object] = (),
    ) -> None:
        self.registry = Registry()
        self._known_problems = len(self.registry.problems)  # those are not this test's
        for plugin in plugins:
            self.registry.register(plugin)
        self.trace = trace if isinstance(trace, Trace) else build_trace(trace)
        self.trace.registry = self.registry
        self.session = Session(self.registry, self.trace, script=[])
        self._check()

    def text(self, line: str) -> str:
        """What a command shows."""
        response = self.session.execute(line)
        with response.showing():
            text = str(response.document)
        self._check(response.error)
        return text

    def result(self, line: str) -> Any:
        """What a command's handler returns."""
        response = self.session.execute(line)
        self._check(response.error)
        return response.result

    def data(self, line: str) -> Any:
        """What the `json` frontend prints for a command, parsed."""
        return json.loads(json.dumps(to_json(self.result(line)), allow_nan=False))

    def error(self, line: str) -> str:
        """The message of a command that must fail."""
        response = self.session.execute(line)
        with response.showing():
            str(response.document)
        if response.error is None:
            raise AssertionError(f"{line!r} did not fail")
        return response.error

    def find(self, filter: str) -> list[str]:
        """The names of the tensors that pass a filter, in time order."""
        names = [tensor.name for tensor in self.trace.find(filter)]
        self._check()
        return names

    def complete(self, line: str) -> list[str]:
        """What Tab offers for the last word."""
        return self.session.complete(line)

    def _check(self, error: str | None = None) -> None:
        problems = self.registry.problems[self._known_problems :]
        self._known_problems += len(problems)
        if problems or error is not None:
            raise AssertionError("; ".join(filter(None, [*problems, error])))
