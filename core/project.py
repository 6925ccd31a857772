"""A project's settings, from `[tool.tensorstep]` in pyproject.toml.

The file comes with a folder that the user may not trust, so no setting names code or holds an
expression.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorstep.core.errors import TensorstepError, compile_pattern, unknown

if TYPE_CHECKING:
    from tensorstep.core.model import Site

_LINES = re.compile(r"(.+\.py|In\[\d+\]):(\d+)(?:-(\d+))?")


@dataclass(frozen=True)
class Project:
    """What is None was not set."""

    path: Path | None = None
    ui: str | None = None
    record: str | None = None
    watch: str | None = None
    exclude: str | None = None
    disk_budget: int | None = None
    memory_budget: int | None = None
    harmless: tuple[str, ...] = ()


def read_project() -> Project:
    """The nearest pyproject.toml, from the current folder upwards, that has our table."""
    try:
        folder = Path.cwd()
    except OSError:  # it has been deleted
        return Project()
    for path in (parent / "pyproject.toml" for parent in (folder, *folder.parents)):
        try:
            if (table := _table_in(path)) is not None:
                settings = dict(_setting(key, value) for key, value in table.items())
                return Project(path, **settings)
        except TensorstepError as error:
            raise TensorstepError(f"[tool.tensorstep] in {path}: {error}") from None
    return Project()


def read_size(size: object) -> int:
    """Bytes, from a number of them or from text such as 500M."""
    match = re.fullmatch(r"(\d{1,20}\.?\d*) ?(|K|M|G|T)(I?B)?", str(size).strip().upper())
    if not match:
        raise TensorstepError(f"{size!r} is not a size such as 500M or 2G")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))


def read_harmless(patterns: object) -> tuple[str, ...]:
    texts = tuple(filter(None, _texts(patterns)))
    for text in texts:
        if not _LINES.fullmatch(text):
            compile_pattern(text)
    return texts


def is_harmless(site: Site, patterns: Iterable[str]) -> bool:
    """Whether the user has declared this site's non-finite values harmless.

    A name must match whole: `log` would otherwise also silence `log_softmax`.
    """
    return any(_declares(pattern, site) for pattern in patterns)


def _declares(pattern: str, site: Site) -> bool:
    if not (lines := _LINES.fullmatch(pattern)):
        names = (site.name, site.tensor_name(0), site.scope)
        return any(re.fullmatch(pattern, name) for name in names if name)
    file, first, last = lines[1], int(lines[2]), int(lines[3] or lines[2])
    return any(first <= f.line <= last and is_same_file(f.file, file) for f in site.stack)


def is_same_file(one: str, other: str) -> bool:
    """A file's name is relative to where the program was started, so either may be the longer."""
    pairs = zip(reversed(Path(one).parts), reversed(Path(other).parts), strict=False)
    return all(a == b for a, b in pairs)


def _table_in(path: Path) -> dict[str, Any] | None:
    try:
        content = path.read_bytes() if path.is_file() else b""
    except OSError:
        return None
    if b"tensorstep" not in content:
        return None
    import tomllib

    try:
        tools = tomllib.loads(content.decode("utf-8-sig")).get("tool")
    except (ValueError, RecursionError) as error:
        if b"tool.tensorstep" not in content:  # it only depends on us, and Python would run
            return None
        raise TensorstepError(f"the file is not TOML: {error}") from None
    table = tools.get("tensorstep") if isinstance(tools, dict) else None
    if table is not None and not isinstance(table, dict):
        raise TensorstepError("it is not a table")
    return table


def _setting(key: str, value: object) -> tuple[str, Any]:
    if (read := SETTINGS.get(key.replace("_", "-"))) is None:
        raise TensorstepError(unknown("setting", key, list(SETTINGS)))
    try:
        return key.replace("-", "_"), read(value)
    except TensorstepError as error:
        raise TensorstepError(f"{key}: {error}") from None


def _texts(value: object) -> list[str]:
    items: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str) for item in items):
        raise TensorstepError(f"{value!r} is not a string or a list of strings")
    return items


def _name(value: object) -> str:
    if not isinstance(value, str):
        raise TensorstepError(f"{value!r} is not a name")
    return value


def _recorded(value: object) -> object:
    if value not in ("stats", "values"):
        raise TensorstepError(f"{value!r} is neither 'stats' nor 'values'")
    return value


def _pattern(value: object) -> str:
    return compile_pattern("|".join(compile_pattern(t).pattern for t in _texts(value))).pattern


SETTINGS: dict[str, Callable[[object], object]] = {
    "ui": _name,
    "record": _recorded,
    "watch": _pattern,
    "exclude": _pattern,
    "disk-budget": read_size,
    "memory-budget": read_size,
    "harmless": read_harmless,
}
