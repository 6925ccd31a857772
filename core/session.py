"""A debugging session: the current trace, the paused program if any, and command dispatch."""

from __future__ import annotations

import argparse
import dataclasses
import shlex
import shutil
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn

from tensorstep.core.document import Document, Span, Style, Text
from tensorstep.core.errors import TensorstepError, describe, unknown
from tensorstep.core.extensions import Command, View
from tensorstep.core.registry import Registry

if TYPE_CHECKING:
    from tensorstep.core.capture.run import Run
    from tensorstep.core.trace.trace import Trace


@dataclasses.dataclass
class Response:
    """What a command gave: its result, or the message of its error."""

    session: Session
    line: str
    result: object = None
    error: str | None = None

    @cached_property
    def document(self) -> Document:
        if self.error is not None:
            return Document([Text([Span(self.error, Style.ALARM)])], title=self.line)
        return self.session.render(self.result)


class Session:
    """`script` holds commands that run in place of the prompt, as given by `-c`."""

    def __init__(
        self,
        registry: Registry,
        trace: Trace | None = None,
        *,
        run: Run | None = None,
        script: Iterable[str] | None = None,
    ) -> None:
        self.registry = registry
        self.run = run
        self.script = None if script is None else deque(script)
        self.opening: list[str] = []  # commands whose output a prompt starts with
        self.failed = False  # whether a command that nobody typed at a prompt failed
        self.done = False  # set by a command that ends the frontend's turn
        self._trace = trace

    @property
    def trace(self) -> Trace:
        """In a live run, the run as it is now."""
        if self.run is not None:
            return self.run.snapshot()
        if self._trace is None:
            raise TensorstepError("no trace is open")
        return self._trace

    @property
    def interactive(self) -> bool:
        """Whether a person types the commands."""
        return self.script is None and on_terminal()

    def interact(self, frontend: Callable[[Session], object]) -> None:
        """Give a frontend its turn."""
        self.done = False
        frontend(self)

    def lines(self, prompt: Callable[[], str] | None = None) -> Iterator[str]:
        """The commands for a frontend to execute: the script, what is typed, or piped stdin.

        `prompt` reads one line from a person, and raises EOFError at the end of input.
        """
        while self.opening and self.interactive:
            yield self.opening.pop(0)
        while not self.done:
            try:
                if self.script is not None:
                    line = self.script.popleft()
                elif self.interactive and prompt:
                    line = prompt()
                else:
                    line = input()
            except (IndexError, EOFError):
                return
            if line := line.removeprefix("\ufeff").strip():
                yield line

    def execute(self, line: str) -> Response:
        """Run one command. It never raises: a failure is a Response with an error."""
        try:
            return Response(self, line, self._dispatch(line))
        except TensorstepError as error:
            self.failed |= not self.interactive
            return Response(self, line, error=describe(error))

    def render(self, result: object) -> Document:
        view = View(self, shutil.get_terminal_size((100, 24)).columns)
        document = self.registry.first("tensorstep_render", Document, result=result, view=view)
        return document or _default_document(result)

    def _dispatch(self, line: str) -> object:
        try:
            name, *words = shlex.split(line) or [""]
        except ValueError as error:
            raise TensorstepError(f"cannot read the command: {str(error).lower()}") from None
        if name in ("exit", "quit", "q"):
            self.done = True
            return None
        if not name:
            return None
        commands = self.registry.commands
        if name not in commands:
            raise TensorstepError(unknown("command", name, list(commands)))
        command = commands[name]
        try:
            return command.handler(self, CommandParser(command).parse_args(words))
        except TensorstepError:
            raise
        except Exception as error:
            owner = self.registry.owner(command)
            raise TensorstepError(f"{name} of {owner} failed: {describe(error)}") from error


class CommandParser(argparse.ArgumentParser):
    """A parser that raises in place of exiting."""

    def __init__(self, command: Command) -> None:
        super().__init__(prog=command.name, description=command.help, add_help=False)
        if command.arguments:
            command.arguments(self)

    def error(self, message: str) -> NoReturn:
        raise TensorstepError(f"{self.prog}: {message}")


def on_terminal() -> bool:
    return all(
        stream and not stream.closed and stream.isatty() for stream in (sys.stdin, sys.stdout)
    )


def _default_document(result: object) -> Document:
    if isinstance(result, Document):
        return result
    if dataclasses.is_dataclass(result):
        fields = dataclasses.fields(result)
        return Document([Text([f"{f.name}: {getattr(result, f.name)}" for f in fields])])
    return Document.of("" if result is None else str(result))
