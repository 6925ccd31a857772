"""Finds plugins: those that are installed, and those that the user names."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import EntryPoint, distributions
from types import FunctionType, ModuleType, SimpleNamespace

from tensorstep.core.errors import TensorstepError, unknown
from tensorstep.core.hookspecs import hookimpl
from tensorstep.core.shadowing import libraries_only, library_path

PLUGINS = "tensorstep"
FRONTENDS = "tensorstep.frontends"
_HOOK_FOR = {
    "Backend": "tensorstep_backends",
    "Command": "tensorstep_commands",
    "Filter": "tensorstep_filters",
    "Frontend": "tensorstep_cli",
}


@dataclass(eq=False)
class Plugin:
    """An entry point, or something that the user has named or registered."""

    name: str
    load: Callable[[], object] = field(repr=False)
    entry: EntryPoint | None = None
    origin: str = "not packaged"
    error: str | None = None
    off: bool = False
    hooks: object = field(default=None, repr=False)  # what `load` gave

    @property
    def package(self) -> str:
        dist = self.entry.dist if self.entry else None
        return f"{dist.name} {dist.version}" if dist else self.origin

    @property
    def built_in(self) -> bool:
        return self.entry is not None and self.entry.value.startswith("tensorstep.")

    def __str__(self) -> str:
        return f"{self.name} ({self.package})"


def installed_plugins(report: Callable[[str], None]) -> dict[str, list[Plugin]]:
    """By entry point group, the built-ins first. What lies in the user's folder does not count."""
    entries: dict[tuple[str, str, str], EntryPoint] = {}
    for dist in distributions(path=library_path()):
        try:
            if PLUGINS in (dist.read_text("entry_points.txt") or ""):
                for entry in dist.entry_points:
                    entries.setdefault((entry.group, entry.name, entry.value), entry)
        except (OSError, TypeError, ValueError):
            report(f"the entry points of {dist.name} are damaged, and are left out")
    groups: dict[str, list[Plugin]] = {PLUGINS: [], FRONTENDS: []}
    for entry in entries.values():
        if entry.group in groups:
            groups[entry.group].append(Plugin(entry.name, partial(_load_entry, entry), entry))
    for plugins in groups.values():
        plugins.sort(key=lambda plugin: (not plugin.built_in, plugin.name))
    return groups


def _plugin_named(text: str) -> Plugin:
    """A file or a module. One that does not exist is refused now, a broken one on loading."""
    if text.endswith(".py") or os.sep in text:
        path = os.path.abspath(os.path.expanduser(text))
        name = os.path.basename(path).removesuffix(".py")
        file = os.path.join(path, "__init__.py") if os.path.isdir(path) else path
        # Under a name of its own, it cannot take the place of one of the program's modules.
        spec = importlib.util.spec_from_file_location(f"_tensorstep_{name.replace('.', '_')}", file)
        if spec is None or not os.path.isfile(file):
            raise TensorstepError(f"cannot load the plugin {text}: no such Python file")
        return Plugin(name, cache(partial(_execute, spec)), origin=text)
    top = text.partition(".")[0]
    if top.isidentifier() and (top in sys.modules or importlib.util.find_spec(top)):
        return Plugin(text, partial(importlib.import_module, text))
    if top.isidentifier() and (spec := PathFinder.find_spec(top, [os.getcwd()])):
        return Plugin(text, cache(partial(_import_from, spec, text)))
    known = [plugin.name for plugin in installed_plugins(lambda problem: None)[PLUGINS]]
    raise TensorstepError(unknown("plugin or module", text, known))


def plugin_of(thing: object, name: str | None = None) -> Plugin:
    """Anything that `register` takes, but for the name of an installed plugin."""
    if isinstance(thing, str):
        named = _plugin_named(thing)
        return replace(named, name=name or named.name)
    hooks = thing
    if isinstance(thing, FunctionType):
        hooks = SimpleNamespace(**{thing.__name__: _marked(thing)})
    elif hook := _HOOK_FOR.get(type(thing).__name__):
        hooks = SimpleNamespace(**{hook: hookimpl(lambda: [thing])})
        name = name or getattr(thing, "name", None)
    return Plugin(name or getattr(thing, "__name__", type(thing).__name__), lambda: hooks)


def _marked(function: FunctionType) -> object:
    return function if hasattr(function, "tensorstep_impl") else hookimpl(function)


def _load_entry(entry: EntryPoint) -> object:
    with libraries_only(always=entry.module.partition(".")[0] not in sys.modules):
        return entry.load()


def _execute(spec: ModuleSpec) -> ModuleType:
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)  # type: ignore[union-attr]
    except BaseException:
        del sys.modules[spec.name]
        raise
    return module


def _import_from(top: ModuleSpec, name: str) -> ModuleType:
    _execute(top)
    return importlib.import_module(name)
