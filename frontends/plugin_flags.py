"""`-p` and `--traceback`. Plugins add options, so these are read before the rest is parsed."""

import argparse
from collections.abc import Iterator, Mapping, Sequence

from tensorstep.core.faults import TRACEBACK_VARIABLE

TRACEBACK = "--traceback"


def add_plugin_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("plugins").add_argument
    add(
        "-p",
        dest="plugins",
        action="append",
        metavar="PLUGIN",
        help="load a .py file or a module as a plugin; no:NAME switches one off; repeatable",
    )
    add(
        TRACEBACK,
        action="store_true",
        help=f"show the traceback of a plugin's fault, as {TRACEBACK_VARIABLE}=1 does",
    )


def plugin_flags(
    words: Sequence[str], subparsers: Mapping[str, argparse.ArgumentParser]
) -> Iterator[str]:
    """The values of `-p`, and `--traceback`, as far as they are surely not the program's own."""
    rest = iter(words)
    options: Mapping[str, argparse.Action] | None = None
    takes_program = False
    for word in rest:
        action = options.get(word) if options else None
        if word == "--" or (action and action.nargs == argparse.REMAINDER):
            return
        if word == TRACEBACK:
            yield word
        elif word.startswith("-p") and (action is None or action.dest == "plugins"):
            if value := word[2:].removeprefix("=") or next(rest, None):
                yield value
        elif action:
            for _ in range(1 if action.nargs is None else _count(action.nargs)):
                next(rest, None)
        elif word.startswith("-"):
            if takes_program and word.startswith("-m"):
                return
        elif options is None:
            parser = subparsers.get(word)
            options = parser._option_string_actions if parser else {}
            takes_program = not parser or any(
                action.nargs == argparse.REMAINDER for action in parser._actions
            )
        elif takes_program:
            return


def _count(nargs: int | str) -> int:
    return nargs if isinstance(nargs, int) else 0
