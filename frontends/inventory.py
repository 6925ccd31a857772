"""`tensorstep plugins`."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from tensorstep.core.discovery import Plugin
from tensorstep.core.document import Document, Span, Style, Table
from tensorstep.core.errors import TensorstepError
from tensorstep.core.extensions import Frontend, RunOption, Subcommand
from tensorstep.core.registry import Registry

# The hooks whose answers are not known until there is a run, a result or a path.
_ABILITIES = {
    "tensorstep_insert_watches": "watches",
    "tensorstep_render": "renderer",
    "tensorstep_open_trace": "trace reader",
    "tensorstep_compile": "expressions",
    "tensorstep_run_start": "run start",
    "tensorstep_run_end": "run end",
}
_ON_COMMAND_LINE = {Subcommand: "subcommands", RunOption: "options", Frontend: "frontends"}


def inventory(registry: Registry) -> Document:
    provided = _names_by_owner(registry)
    rows = []
    for plugin in registry.plugins:
        parts = [f"{kind}: {', '.join(names)}" for kind, names in provided[str(plugin)].items()]
        parts += [ability for hook, ability in _ABILITIES.items() if hasattr(plugin.hooks, hook)]
        rows.append(_row(plugin, parts))
    for plugin in registry.frontend_plugins:
        if registry.frontends.get(plugin.name) is plugin:
            with suppress(TensorstepError):  # it is shown in the row
                registry.frontend(plugin.name)
            rows.append(_row(plugin, ["frontend"]))
        else:
            rows.append(_row(plugin, ["frontend, hidden by another of its name"]))
    return Document([Table(["Name", "Package", "Provides"], rows)])


def _names_by_owner(registry: Registry) -> dict[str, dict[str, list[str]]]:
    tables: dict[str, Iterable[Any]] = {
        "commands": registry.commands.values(),
        "filters": registry.filters.values(),
        "backends": registry.backends.values(),
    }
    for kind, label in _ON_COMMAND_LINE.items():
        tables[label] = [item for item in registry.command_line if isinstance(item, kind)]
    provided: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for label, items in tables.items():
        for item in items:
            if item.name not in (names := provided[registry.owner(item)][label]):
                names.append(item.name)
    return provided


def _row(plugin: Plugin, parts: list[str]) -> list[str | Span]:
    status: str | Span = "; ".join(parts)
    if plugin.off:
        status = Span("switched off", Style.FAINT)
    elif plugin.error:
        status = Span("; ".join([f"FAILED: {plugin.error}", *parts]), Style.ALARM)
    return [plugin.name, plugin.package, status]
