"""`help`, `config` and `version`."""

import platform
from argparse import ArgumentParser, Namespace
from dataclasses import dataclass
from importlib.metadata import version
from inspect import signature

import numpy as np

from tensorstep.core.document import Document, Span, Style, Table, Text
from tensorstep.core.errors import TensorstepError, unknown
from tensorstep.core.extensions import Command, Result, View
from tensorstep.core.filter import Filter
from tensorstep.core.grammar import quote
from tensorstep.core.manual import QUIT, help_on, table_of
from tensorstep.core.preferences import PREFERENCES
from tensorstep.core.session import Session

_FOOTER = """
`help COMMAND` gives its options, and `help filters` what `lt -f` takes.
`COMMAND > FILE` also writes the output to a file; >> appends, and >! overwrites."""
_EXPRESSIONS = """
Or an expression in quotes, such as "max > 1e4 and not has_nan", over:
  min max abs_max mean std      figures over the finite elements
  nan inf neg_inf pos_inf zero  counts of elements
  size ndim shape dtype device name op slot scope phase file line step execution
  value tensor np               the elements as an array, the Tensor, NumPy"""


def _help(session: Session, args: Namespace) -> Document:
    commands = session.registry.commands
    if args.topic is None:
        table = table_of(command for name, command in commands.items() if name == command.name)
        return Document([table, *Document.of(_FOOTER).blocks], "Help")
    if args.topic in commands:
        return help_on(commands[args.topic])
    if args.topic in QUIT:
        return Document.of("Leave the debugger.")
    if args.topic == "filters":
        rows = [_filter_row(filter) for filter in session.registry.filters.values()]
        table = Table(["Filter", "Passes where"], rows)
        return Document([table, *Document.of(_EXPRESSIONS).blocks], "Filters")
    raise TensorstepError(unknown("command", args.topic, _topics(session, "")))


def _filter_row(filter: Filter) -> list[str | Span]:
    parameters = signature(filter.configure).parameters.values() if filter.configure else ()
    arguments = ", ".join(f"{parameter.name}={parameter.default}" for parameter in parameters)
    name = f"{filter.name}({arguments})" if arguments else filter.name
    return [Span(name, Style.NAME, f"lt -f {quote(filter.name)}"), filter.help]


def _topics(session: Session, word: str) -> list[str]:
    return sorted([*session.registry.commands, "filters"])


@dataclass(frozen=True)
class Configuration(Result):
    settings: dict[str, int | bool]
    path: str

    def document(self, view: View) -> Document:
        rows = [[name, str(value), PREFERENCES[name].help] for name, value in self.settings.items()]
        footer = Text([Span(f"Kept in {self.path}", Style.FAINT)])
        return Document([Table(["Setting", "Value", "Meaning"], rows), footer], "Settings")


def _config(session: Session, args: Namespace) -> Configuration:
    preferences = session.preferences
    if args.action == "set" and args.value is not None:
        preferences.set(args.name, args.value)
    elif args.action == "set" or args.name is not None:
        raise TensorstepError("config takes `show`, or `set NAME VALUE`")
    return Configuration(dict(preferences), str(preferences.path))


@dataclass(frozen=True)
class Versions(Result):
    tensorstep: str
    numpy: str
    python: str

    def document(self, view: View) -> Document:
        return Document.of(
            f"tensorstep {self.tensorstep}, NumPy {self.numpy}, Python {self.python}"
        )


def _version(session: Session, args: Namespace) -> Versions:
    return Versions(version("tensorstep"), np.__version__, platform.python_version())


def _help_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("topic", nargs="?", metavar="COMMAND", help="a command, or `filters`")


def _config_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("show", "set"), default="show")
    parser.add_argument("name", nargs="?", metavar="NAME", help=", ".join(PREFERENCES))
    parser.add_argument("value", nargs="?", metavar="VALUE")


COMMANDS = [
    Command(
        "help", _help, "List the commands, or explain one.", ["h", "?"], _help_arguments, _topics
    ),
    Command(
        "config",
        _config,
        "Show or change the settings.",
        ["cfg"],
        _config_arguments,
        lambda session, word: ["show", "set", *PREFERENCES],
    ),
    Command("version", _version, "Show the versions in use.", ["ver"]),
]
