"""`tensorstep plugins`."""

from collections import defaultdict
from contextlib import suppress

from tensorstep.core.document import Document, Span, Style, Table
from tensorstep.core.errors import TensorstepError
from tensorstep.core.registry import Plugin, Registry


def inventory(registry: Registry) -> Document:
    provided: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    tables = {"commands": registry.commands, "filters": registry.filters}
    for kind, table in (*tables.items(), ("backends", registry.backends)):
        for name, item in table.items():  # type: ignore[attr-defined]
            if name == item.name:
                provided[registry.owner(item)][kind].append(name)
    rows = []
    for plugin in registry.plugins:
        kinds = provided[str(plugin)].items()
        rows.append(_row(plugin, "; ".join(f"{kind}: {', '.join(names)}" for kind, names in kinds)))
    for name, plugin in registry.frontends.items():
        with suppress(TensorstepError):  # it is shown in the row
            registry.frontend(name)
        rows.append(_row(plugin, "frontend"))
    return Document([Table(["Name", "Package", "Provides"], rows)])


def _row(plugin: Plugin, provides: str) -> list[str | Span]:
    status = Span(f"FAILED: {plugin.error}", Style.ALARM) if plugin.error else provides
    return [plugin.name, plugin.package, status]
