"""Loads plugins, and collects what they hand over. One broken plugin never stops another."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, Any, TypeVar

import pluggy

from tensorstep.core import hookspecs
from tensorstep.core.document import printable
from tensorstep.core.errors import TensorstepError, describe, unknown
from tensorstep.core.extensions import Backend, Command

if TYPE_CHECKING:
    from tensorstep.core.filter import Filter
    from tensorstep.core.session import Session

T = TypeVar("T")


@dataclass
class Plugin:
    """An entry point, or an object that was registered by hand."""

    name: str
    entry: EntryPoint | None = None
    error: str | None = None

    @property
    def package(self) -> str:
        dist = self.entry.dist if self.entry else None
        return f"{dist.name} {dist.version}" if dist else "not packaged"

    @property
    def built_in(self) -> bool:
        return self.entry is not None and self.entry.value.startswith("tensorstep.")

    def __str__(self) -> str:
        return f"{self.name} ({self.package})"


def notice(message: str) -> None:
    """One line of our own, on stderr."""
    print(f"tensorstep: {printable(message)}", file=sys.stderr, flush=True)


class Registry:
    def __init__(self) -> None:
        self.plugins: list[Plugin] = []
        self.problems: list[str] = []
        self._manager = pluggy.PluginManager("tensorstep")
        self._manager.add_hookspecs(hookspecs)
        self._owners: dict[int, tuple[object, Plugin]] = {}
        installed = entry_points()
        self._frontend_entries = installed.select(group="tensorstep.frontends")
        for plugin in _built_ins_first(installed.select(group="tensorstep")):
            self._register(plugin, plugin.entry.load)  # type: ignore[union-attr]

    def register(self, hooks: object, name: str) -> None:
        """Add a plugin that has no entry point. Do so before its hooks are first needed."""
        self._register(Plugin(name), lambda: hooks)

    @cached_property
    def filters(self) -> dict[str, Filter]:
        from tensorstep.core.filter import Filter

        return self.by_name("filter", self.collect("tensorstep_filters", Filter))

    @cached_property
    def commands(self) -> dict[str, Command]:
        """By name and by alias."""
        return self.by_name("command", self.collect("tensorstep_commands", Command))

    @cached_property
    def backends(self) -> dict[str, Backend]:
        return self.by_name("backend", self.collect("tensorstep_backends", Backend))

    @cached_property
    def frontends(self) -> dict[str, Plugin]:
        """Not loaded: a frontend is imported only when it is chosen."""
        found = _built_ins_first(self._frontend_entries)
        self._owners.update((id(plugin), (plugin, plugin)) for plugin in found)
        return self.by_name("frontend", found)

    def frontend(self, name: str) -> Callable[[Session], object]:
        if name not in self.frontends:
            raise TensorstepError(unknown("frontend", name, list(self.frontends)))
        plugin = self.frontends[name]
        try:
            return plugin.entry.load()  # type: ignore[union-attr, no-any-return]
        except (Exception, SystemExit) as error:
            plugin.error = describe(error)
            raise TensorstepError(f"frontend {plugin} failed to load: {plugin.error}") from error

    def owner(self, item: object) -> str:
        """The plugin that handed over this object."""
        return str(self._owners[id(item)][1]) if id(item) in self._owners else "tensorstep"

    def collect(self, hook: str, expected: Any, **arguments: object) -> list[Any]:
        """Everything that the plugins hand over through a hook."""
        collected = []
        for plugin, call in self._implementations(hook, arguments):
            try:
                items = list(call() or ())
                for item in items:
                    _require(item, expected)
            except Exception as error:
                self._report_failure(plugin, hook, error)
                continue
            self._owners.update((id(item), (item, plugin)) for item in items)
            collected += items
        return collected

    def first(self, hook: str, expected: Any, **arguments: object) -> Any:
        """The first answer to a hook, or None. A TensorstepError is an answer, and is raised."""
        for plugin, call in reversed(list(self._implementations(hook, arguments))):
            try:
                if (answer := call()) is not None:
                    return _require(answer, expected)
            except TensorstepError:
                raise
            except Exception as error:
                self._report_failure(plugin, hook, error)
        return None

    def announce(self, hook: str, **arguments: object) -> None:
        for plugin, call in self._implementations(hook, arguments):
            try:
                call()
            except Exception as error:
                self._report_failure(plugin, hook, error)

    def by_name(self, kind: str, items: Iterable[T]) -> dict[str, T]:
        named: dict[str, T] = {}
        for item in items:
            for name in (item.name, *getattr(item, "aliases", ())):  # type: ignore[attr-defined]
                if (kept := named.setdefault(name, item)) is not item:
                    first, second = self.owner(kept), self.owner(item)
                    self.report(
                        f"{first} and {second} both define {kind} {name!r}; using the first"
                    )
        return named

    def report(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)
            notice(problem)

    def _register(self, plugin: Plugin, load: Callable[[], object]) -> None:
        rival = next((other for other in self.plugins if other.name == plugin.name), None)
        if rival:
            self.report(f"{rival} and {plugin} share a plugin name; both are loaded")
        self.plugins.append(plugin)
        key = str(len(self.plugins) - 1)
        try:
            self._manager.register(hooks := load(), key)
            for caller in self._manager.get_hookcallers(hooks) or ():
                if not caller.has_spec():
                    known = [name for name in vars(hookspecs) if name.startswith("tensorstep_")]
                    raise TensorstepError(unknown("hook", caller.name, known))
        except (Exception, SystemExit) as error:
            if self._manager.has_plugin(key):
                self._manager.unregister(name=key)
            plugin.error = describe(error)
            self.report(f"plugin {plugin} failed to load: {plugin.error}")

    def _implementations(
        self, hook: str, arguments: dict[str, object]
    ) -> Iterator[tuple[Plugin, Callable[[], Any]]]:
        # pluggy's own call would stop at the first plugin that raises.
        for impl in getattr(self._manager.hook, hook).get_hookimpls():
            values = [arguments[name] for name in impl.argnames]
            call = lambda function=impl.function, values=values: function(*values)  # noqa: E731
            yield self.plugins[int(impl.plugin_name)], call

    def _report_failure(self, plugin: Plugin, hook: str, error: Exception) -> None:
        plugin.error = f"{hook}: {describe(error)}"
        self.report(f"plugin {plugin} failed in {plugin.error}")


def _built_ins_first(entries: Iterable[EntryPoint]) -> list[Plugin]:
    plugins = [Plugin(entry.name, entry) for entry in entries]
    return sorted(plugins, key=lambda plugin: (not plugin.built_in, plugin.name))


def _require(item: T, expected: Any) -> T:
    if not isinstance(item, expected):
        wanted = getattr(expected, "__name__", expected)
        raise TypeError(f"it gave a {type(item).__name__}, not a {wanted}")
    return item
