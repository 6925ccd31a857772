"""What every frontend must do."""

import io
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial

import pytest

from tensorstep.core.document import (
    Block,
    Document,
    Lazy,
    Line,
    Source,
    Span,
    Style,
    Table,
    Text,
    Tree,
)
from tensorstep.core.errors import TensorstepError
from tensorstep.core.extensions import Command, Result, View
from tensorstep.core.session import Session
from tensorstep.testing.debugger import Debugger


@dataclass
class _Measured:
    furlongs: int


@dataclass
class _Late(Result):
    """It fails only once it is shown."""

    rows: Sequence[str]

    def document(self, view: View) -> Document:
        return Document([Text(self.rows)])


class _Stranger:
    """A block that no frontend knows."""

    def lines(self) -> Iterator[Line]:
        return iter(["outlandish"])


def _refuse(*arguments: object) -> str:
    raise TensorstepError("no such luck")


def _crash(*arguments: object) -> str:
    raise ZeroDivisionError("tripped")


_BLOCKS: dict[str, Block] = {
    "paragraph": Text([["a ", Span("paragraph", Style.ALARM, link="lt")]]),
    "tabulated": Table(["Header"], [["tabulated"]]),
    "twiglet": Tree(lambda: [(0, ["trunk"]), (1, ["twiglet"])]),
    "sourced": Source("model.py", [(7, "sourced = 1")], marked=7),
    "outlandish": _Stranger(),
}
_ANSWERS: dict[str, Callable[[], object]] = {
    "word": lambda: "marmalade",
    "dataclass": lambda: _Measured(8128),
    "nothing": lambda: None,
    "refusal": _refuse,
    "crash": _crash,
    "late": lambda: _Late(Lazy(_refuse, [0])),
    "hostile": lambda: "before\x1b]0;title\x07\u202e<script>after",
    **{name: partial(Document, [block]) for name, block in _BLOCKS.items()},
}


class FrontendSuite:
    """Subclass it as `TestSomething`, and set `frontend` to a name or a `staticmethod`.

    Override `show` if your frontend does not write to stdout and stderr, or if you want it to get
    the commands from its own keyboard.
    """

    frontend: str | Callable[[Session], object]
    executed: list[str]

    def show(self, session: Session, lines: Sequence[str]) -> str:
        """Give the frontend these commands, and return everything that it has shown."""
        chosen = self.frontend
        frontend = session.registry.frontend(chosen) if isinstance(chosen, str) else chosen
        assert session.script is not None
        session.script.extend(lines)
        with redirect_stdout(shown := io.StringIO()), redirect_stderr(shown):
            session.interact(frontend)
        return shown.getvalue()

    @pytest.fixture
    def debugged(self) -> Session:
        return self.session()

    def session(self) -> Session:
        """A session on a small trace, with a command that gives every kind of result."""
        self.executed = []

        def give(session: Session, args: Namespace) -> object:
            self.executed.append(args.what)
            session.done = args.what == "resume"  # as `step` and `cont` do
            return _ANSWERS.get(args.what, _ANSWERS["nothing"])()

        command = Command("give", give, arguments=lambda parser: parser.add_argument("what"))
        tensors = {"encoder/sqrt": [[1.5, float("nan")], [float("inf"), 4242.0]]}
        return Debugger(tensors, plugins=[command]).session

    def test_executes_each_command_once_and_in_order(self, debugged: Session) -> None:
        self.show(debugged, ["give dataclass", "give nothing", "give word"])
        assert self.executed == ["dataclass", "nothing", "word"], self.executed

    def test_returns_when_there_is_no_command(self, debugged: Session) -> None:
        self.show(debugged, [])
        assert not self.executed and not debugged.failed

    @pytest.mark.parametrize(
        ("line", "expected"),
        [
            ("lt", "encoder/sqrt"),
            ("pt encoder/sqrt", "4242"),
            ("give word", "marmalade"),
            ("give dataclass", "8128"),
            *((f"give {name}", name) for name in _BLOCKS),
        ],
    )
    def test_shows_a_result(self, debugged: Session, line: str, expected: str) -> None:
        shown = self.show(debugged, [line])
        assert expected in shown.replace(line, ""), shown

    @pytest.mark.parametrize(
        ("line", "expected"),
        [
            ("give refusal", "no such luck"),
            ("give crash", "tripped"),
            ("give late", "no such luck"),
            ("givve", "no command named"),
        ],
    )
    def test_shows_an_error_and_goes_on(self, debugged: Session, line: str, expected: str) -> None:
        shown = self.show(debugged, [line, "give word"])
        assert expected in shown and "Traceback" not in shown, shown
        assert self.executed[-1:] == ["word"], self.executed

    @pytest.mark.parametrize("line", ["quit", "give resume"])
    def test_ends_its_turn_when_a_command_says_so(self, debugged: Session, line: str) -> None:
        self.show(debugged, [line, "give word"])
        assert "word" not in self.executed, self.executed

    def test_can_take_another_turn(self, debugged: Session) -> None:
        self.show(debugged, ["give resume"])
        shown = self.show(debugged, ["give word"])
        assert "marmalade" in shown, shown

    def test_text_from_a_program_stays_text(self, debugged: Session) -> None:
        shown = self.show(debugged, ["give hostile"])
        assert "before" in shown and "after" in shown, shown
        assert "\x1b]" not in shown and "\u202e" not in shown, ascii(shown)
