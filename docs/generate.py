"""Bring the files that are made from the code up to date: python docs/generate.py"""

import argparse
import ast
import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import tensorstep as ts
from tensorstep.core import hookspecs
from tensorstep.frontends.cli import build_parsers

DOCS = Path(__file__).parent
EXAMPLE = DOCS.parent / "examples" / "tensorstep-example"
EMBEDDED_FILE = re.compile(r"^`([\w/.]+)`:\n\n```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NOTE = "<!-- Made from the code by docs/generate.py. -->"
FACE = DOCS.parent / "src" / "tensorstep" / "__init__.pyi"
FACE_NOTE = "# What the built-ins use of the core, made from their code by docs/generate.py.\n"
HANDED_OVER = (
    "Filter Command Watch Listener View Result Backend Tracer Subcommand RunOption Frontend Entry"
).split()


def pages() -> dict[str, str]:
    return {
        "plugins.md": tutorial(),
        "hooks.md": "\n\n".join(hooks()) + "\n",
        "reference.md": "\n\n".join(reference()) + "\n",
    }


def face() -> str:
    """The names that are listed by hand, then those that the built-ins use of the core."""
    listed = FACE.read_text().partition(FACE_NOTE)[0]
    used = {
        f"from {node.module.removeprefix('tensorstep')} import {alias.name} as {alias.name}\n"
        for folder in ("plugins", "frontends")
        for file in (DOCS.parent / folder).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith("tensorstep.core")
        for alias in node.names
    }
    return listed + FACE_NOTE + "".join(sorted(line for line in used if line not in listed))


def tutorial() -> str:
    def embed(block: re.Match[str]) -> str:
        return f"`{block[1]}`:\n\n```{block[2]}\n{(EXAMPLE / block[1]).read_text()}```"

    return EMBEDDED_FILE.sub(embed, (DOCS / "plugins.md").read_text())


def hooks() -> Iterator[str]:
    yield from ("# Hooks", NOTE, str(inspect.getdoc(hookspecs)))
    yield "An implementation may leave out arguments. The [tutorial](plugins.md) shows most in use."
    for node in ast.parse(inspect.getsource(hookspecs)).body:
        if isinstance(node, ast.FunctionDef):
            yield from (f"## `{node.name}`", _code(_signature(node)), str(ast.get_docstring(node)))
    yield "## What hooks take and give"
    for name in HANDED_OVER:
        source = inspect.getsource(getattr(ts, name))
        (node,) = ast.parse(source).body
        assert isinstance(node, ast.ClassDef)
        yield from (f"### `ts.{name}`", str(ast.get_docstring(node)))
        yield _code("\n".join(_members(node, source.splitlines())))


def reference() -> Iterator[str]:
    registry = ts.Registry(autoload=False)
    yield from ("# Reference", NOTE)
    yield "Every subcommand, debugger command and filter. The [guide](commands.md) has examples."
    yield "## Command line"
    for name, parser in build_parsers(registry)[1].items():
        yield from _described(f"tensorstep {name}", parser)
    yield "## Debugger commands"
    for name, command in registry.commands.items():
        if name == command.name:
            yield from _described(", ".join([name, *command.aliases]), ts.CommandParser(command))
    yield "## Filters"
    yield _table("Filter", {name: filter.help for name, filter in registry.filters.items()})


def _described(title: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    """Not argparse's own text, which depends on the terminal and on the version of Python."""
    summary, _, rest = (parser.description or "").partition("\n")
    yield from (f"### {title}", summary)
    if rest.strip():
        yield _code(rest.strip("\n"))
    shown = (a for a in parser._actions if a.help != argparse.SUPPRESS and a.dest != "help")
    if rows := {_argument(action): (action.help or "") % vars(action) for action in shown}:
        yield _table("Argument", rows)


def _argument(action: argparse.Action) -> str:
    value = "|".join(map(str, action.choices or ())) or action.dest.upper()
    value = str(action.metavar or value) * (action.nargs != 0)
    value = f"[{value}]" if action.nargs in ("?", "*") else value
    return f"{', '.join(action.option_strings)} {value}".strip()


def _table(header: str, rows: dict[str, str]) -> str:
    cells = [(f"`{name}`", " ".join(text.split())) for name, text in rows.items()]
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in cells]
    return "\n".join([f"| {header} | Meaning |", "|---|---|", *lines])


def _members(node: ast.ClassDef, lines: list[str]) -> Iterator[str]:
    for member in node.body:
        if isinstance(member, ast.AnnAssign | ast.Assign):
            first = member.lineno - 1
            while lines[first - 1].lstrip().startswith("#"):
                first -= 1
            yield from (line.removeprefix("    ") for line in lines[first : member.end_lineno])
        elif isinstance(member, ast.FunctionDef) and not _is_for_the_core(node, member):
            yield _signature(member)
            yield from (f"    {line}" for line in (ast.get_docstring(member) or "").splitlines())


def _is_for_the_core(owner: ast.ClassDef, method: ast.FunctionDef) -> bool:
    is_dataclass = any("dataclass" in ast.unparse(item) for item in owner.decorator_list)
    return is_dataclass or method.name.startswith("_")


def _signature(node: ast.FunctionDef) -> str:
    assert node.returns
    return f"{node.name}({ast.unparse(node.args)}) -> {ast.unparse(node.returns)}"


def _code(text: str) -> str:
    return f"```text\n{text}\n```"


if __name__ == "__main__":
    FACE.write_text(face())
    for page, content in pages().items():
        (DOCS / page).write_text(content)
