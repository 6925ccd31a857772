"""Which plugins a session has, and the tables of what they hand over."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakSet

from tensorstep.core.discovery import (
    FRONTENDS,
    PLUGINS,
    Plugin,
    installed_plugins,
    plugin_of,
)
from tensorstep.core.errors import TensorstepError, unknown
from tensorstep.core.extensions import Backend, Command, Frontend, RunOption, Subcommand
from tensorstep.core.faults import explain, is_switched_on, notice
from tensorstep.core.guards import guard
from tensorstep.core.hooks import Hooks

if TYPE_CHECKING:
    from tensorstep.core.filter import Filter
    from tensorstep.core.session import Session

T = TypeVar("T")

AUTOLOAD_VARIABLE = "TENSORSTEP_DISABLE_PLUGIN_AUTOLOAD"
_TABLES = ("filters", "commands", "backends", "frontends", "command_line")


@dataclass
class _Process:
    """What the user has asked for in this process, by name. Every registry follows it."""

    added: dict[str, Plugin] = field(default_factory=dict)
    switched: dict[str, bool] = field(default_factory=dict)  # installed plugins, on or off
    told: set[str] = field(default_factory=set)  # problems; each registry finds them again


_process = _Process()
_registries: WeakSet[Registry] = WeakSet()


def register(plugin: T, name: str | None = None) -> T:
    """Add a plugin to this process, as `-p` does. It replaces an earlier one of the same name.

    Give a module, class or object with hooks, a hook function, a Filter, Command, Backend or
    Frontend, or any text that `-p` takes. It is returned, so this also works as a decorator.
    """
    if isinstance(plugin, str) and plugin.startswith("no:"):
        unregister(plugin.removeprefix("no:"))
    elif isinstance(plugin, str) and plugin in _installed_names():
        _process.switched[plugin] = True
        _spread(plugin)
    else:
        made = plugin_of(plugin, name)
        _process.added[made.name] = made
        _spread(made.name)
    return plugin


def unregister(name: str) -> None:
    """Take back a registered plugin, or switch off an installed one, as `-p no:NAME` does."""
    if not _process.added.pop(name, None):
        if name not in (installed := _installed_names()):
            raise TensorstepError(unknown("plugin", name, list({*installed, *_process.added})))
        _process.switched[name] = False
    _spread(name)


@contextmanager
def temporary_plugins() -> Iterator[None]:
    """Registries made after this block know nothing of what it registered or switched off."""
    global _process
    before, _process = _process, _Process(dict(_process.added), dict(_process.switched))
    try:
        yield
    finally:
        _process = before


def _spread(name: str) -> None:
    _process.told.clear()
    for registry in (registries := list(_registries)):
        registry.follow(name)
    if not registries:
        Registry(autoload=False)  # so that a fault is told now


def _installed_names() -> list[str]:
    groups = installed_plugins(lambda problem: None)
    return [plugin.name for plugins in groups.values() for plugin in plugins]


class Registry(Hooks):
    """The plugins of one session. Without `autoload`, a third party's load only when named."""

    def __init__(self, *, autoload: bool | None = None) -> None:
        super().__init__()
        self.problems: list[str] = []
        self._wished: dict[str, Plugin] = {}
        self._autoload = not is_switched_on(AUTOLOAD_VARIABLE) if autoload is None else autoload
        installed = installed_plugins(self.report)
        self.plugins, self.frontend_plugins = installed[PLUGINS], installed[FRONTENDS]
        self._follow_installed()
        for name in list(_process.added):
            self.follow(name)
        _registries.add(self)

    def register(self, hooks: object, name: str | None = None) -> None:
        """Add a plugin to this registry alone."""
        self._add(plugin_of(hooks, name))

    def follow(self, name: str) -> None:
        """Take over what the user has asked for under this name."""
        if earlier := self._wished.pop(name, None):
            self._unload(earlier)
            self.plugins.remove(earlier)
        if wish := _process.added.get(name):
            self._wished[name] = replace(wish)
            self._add(self._wished[name])
        self._follow_installed()

    def autoload(self) -> None:
        """Load what `autoload=False` has held back, unless the environment says not to."""
        self._autoload = not is_switched_on(AUTOLOAD_VARIABLE)
        self._follow_installed()

    def absences(self) -> list[str]:
        """The built-in plugins that a run has to do without, so that it cannot claim all clear."""
        missing = (p for p in self.plugins if p.built_in and (p.off or p.error))
        return [f"plugin {p.name} {'was switched off' if p.off else 'failed'}" for p in missing]

    # What plugins provide

    @cached_property
    def filters(self) -> dict[str, Filter]:
        from tensorstep.core.filter import Filter

        return self.by_name("filter", self.collect("tensorstep_filters", Filter))

    @cached_property
    def commands(self) -> dict[str, Command]:
        """By name and by alias."""
        from tensorstep.core.manual import QUIT

        leaving = Command(QUIT[0], lambda session, args: None, aliases=QUIT[1:])
        named = self.by_name("command", [leaving, *self.collect("tensorstep_commands", Command)])
        return {name: command for name, command in named.items() if command is not leaving}

    @cached_property
    def backends(self) -> dict[str, Backend]:
        return self.by_name("backend", self.collect("tensorstep_backends", Backend))

    @cached_property
    def command_line(self) -> list[Subcommand | RunOption | Frontend]:
        return self.collect("tensorstep_cli", Subcommand | RunOption | Frontend)

    @cached_property
    def frontends(self) -> dict[str, Plugin | Frontend]:
        """Not loaded: an entry point's frontend is imported only when it is chosen."""
        installed = [self._own(p, p) for p in self.frontend_plugins if not p.off]
        handed = [item for item in self.command_line if isinstance(item, Frontend)]
        return self.by_name("frontend", [*installed, *handed])

    def frontend(self, name: str) -> Callable[[Session], object]:
        if name not in self.frontends:
            raise TensorstepError(unknown("frontend", name, list(self.frontends)))
        found = self.frontends[name]
        plugin = self._owners[id(found)]
        who = f"frontend {name} ({plugin.package})"
        try:
            interact: Any = found.interact if isinstance(found, Frontend) else found.load()
            return interact if plugin.built_in else guard(interact, who)
        except (Exception, SystemExit) as error:
            plugin.error = explain(error)
            raise TensorstepError(f"{who} failed to load: {plugin.error}") from error

    def by_name(self, kind: str, items: Iterable[T]) -> dict[str, T]:
        """A command or filter whose name is taken goes by PLUGIN.NAME."""
        named: dict[str, T] = {}
        item: Any
        for item in items:
            for name in (item.name, *getattr(item, "aliases", ())):
                if (kept := named.setdefault(name, item)) is item:
                    continue
                both = f"{self.owner(kept)} and {self.owner(item)}"
                problem = f"{both} both define {kind} {name!r}; using the first"
                if name == item.name and kind in ("command", "filter"):
                    plugin = self._owners[id(item)]
                    other = replace(item, name=f"{plugin.name}.{name}")
                    named.setdefault(other.name, self._own(other, plugin))
                    problem += f", and {other.name} for the second"
                self.report(problem)
        return named

    def report(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)
            if problem not in _process.told:
                _process.told.add(problem)
                notice(problem)

    # Internals

    def _follow_installed(self) -> None:
        for plugin in (*self.plugins, *self.frontend_plugins):
            if plugin.entry:
                is_frontend = plugin.entry.group == FRONTENDS
                by_default = self._autoload or plugin.built_in or is_frontend
                plugin.off = not _process.switched.get(plugin.name, by_default)
                if plugin.off:
                    self._unload(plugin)
                elif plugin.hooks is None and plugin.error is None and not is_frontend:
                    self._load(plugin)
        vars(self).pop("frontends", None)

    def _add(self, plugin: Plugin) -> None:
        self.plugins.append(plugin)
        self._load(plugin)
        if not plugin.error and plugin.hooks and not self._manager.get_hookcallers(plugin.hooks):
            self.report(f"plugin {plugin} implements no hook")

    def _forget_tables(self) -> None:
        for table in _TABLES:
            vars(self).pop(table, None)
