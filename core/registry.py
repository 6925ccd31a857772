"""Loads plugins, and collects what they hand over. One broken plugin never stops another."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakSet, WeakValueDictionary

import pluggy

from tensorstep.core import hookspecs
from tensorstep.core.discovery import (
    FRONTENDS,
    PLUGINS,
    Plugin as Plugin,
    installed_plugins,
    plugin_of,
)
from tensorstep.core.document import printable
from tensorstep.core.errors import TensorstepError, describe, unknown
from tensorstep.core.extensions import Backend, Command, Frontend, RunOption, Subcommand
from tensorstep.core.faults import explain, is_switched_on
from tensorstep.core.guards import checked_answer, guard, guarded, require

if TYPE_CHECKING:
    from tensorstep.core.filter import Filter
    from tensorstep.core.session import Session

T = TypeVar("T")

AUTOLOAD_VARIABLE = "TENSORSTEP_DISABLE_PLUGIN_AUTOLOAD"
HOOKS = [name for name in vars(hookspecs) if name.startswith("tensorstep_")]
_TABLES = ("filters", "commands", "backends", "frontends", "command_line")


@dataclass
class _Process:
    """What the user has asked for in this process, by name. Every registry follows it."""

    added: dict[str, Plugin] = field(default_factory=dict)
    switched: dict[str, bool] = field(default_factory=dict)  # installed plugins, on or off
    told: set[str] = field(default_factory=set)  # problems; each registry finds them again


_process = _Process()
_registries: WeakSet[Registry] = WeakSet()


def notice(message: str) -> None:
    """One line of our own, on stderr."""
    print(f"tensorstep: {printable(message)}", file=sys.stderr, flush=True)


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


class Registry:
    """The plugins of one session. Without `autoload`, a third party's load only when named."""

    def __init__(self, *, autoload: bool | None = None) -> None:
        self.problems: list[str] = []
        self._manager = pluggy.PluginManager("tensorstep")
        self._manager.add_hookspecs(hookspecs)
        self._loaded: dict[str, Plugin] = {}  # by the name that pluggy knows
        self._owners: dict[int, Plugin] = {}
        self._owned: WeakValueDictionary[int, Any] = WeakValueDictionary()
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

    def owner(self, item: object) -> str:
        """The plugin that handed over this object."""
        return str(self._owners[id(item)]) if id(item) in self._owned else "tensorstep"

    def attribute(self, error: BaseException) -> str:
        """An error as one line, with the third party in whose code it was raised, if any."""
        if isinstance(error, TensorstepError):
            return describe(error)
        from traceback import walk_tb

        packages = {_package_of(p.hooks): p for p in self._loaded.values() if not p.built_in}
        modules = [frame.f_globals.get("__name__") for frame, _ in walk_tb(error.__traceback__)]
        tops = [top for module in modules if (top := str(module).partition(".")[0]) != "tensorstep"]
        culprit = next((packages[top] for top in reversed(tops) if top in packages), None)
        return f"plugin {culprit} failed: {explain(error)}" if culprit else explain(error)

    # Calling hooks

    def collect(self, hook: str, expected: Any, **arguments: object) -> list[Any]:
        """Everything that the plugins hand over through a hook, the built-ins' first."""
        collected = []
        calls = sorted(self._implementations(hook, arguments), key=lambda c: not c[0].built_in)
        for plugin, call in calls:
            with self._reporting(plugin, hook):
                given = call()
                given = () if given is None else require(given, Iterable, "a list")
                items = [require(item, expected) for item in given]
                items = items if plugin.built_in else [guarded(item, plugin) for item in items]
                collected += [self._own(item, plugin) for item in items]
        return collected

    def first(self, hook: str, expected: Any, **arguments: object) -> Any:
        """The first answer to a hook, or None. Except from a renderer, a TensorstepError is one."""
        for plugin, call in reversed(self._implementations(hook, arguments)):
            may_refuse = plugin.built_in or hook != "tensorstep_render"
            with self._reporting(plugin, hook, (TensorstepError,) if may_refuse else ()):
                if (answer := call()) is not None:
                    require(answer, expected)
                    return answer if plugin.built_in else checked_answer(answer, plugin)
        return None

    def announce(self, hook: str, **arguments: object) -> None:
        for plugin, call in self._implementations(hook, arguments):
            with self._reporting(plugin, hook):
                call()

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

    def _load(self, plugin: Plugin) -> None:
        try:
            hooks = plugin.load()
            hooks = hooks() if isinstance(hooks, type) else hooks
            if self._manager.is_registered(hooks):  # installed, and also named by its module
                plugin.hooks = hooks
                return
            key = str(id(plugin))
            self._loaded[key], plugin.hooks = plugin, hooks
            self._manager.register(hooks, key)
            _check_hooks(self._manager, hooks)
        except (Exception, SystemExit) as error:
            self._unload(plugin)
            plugin.error = explain(error).replace(f"Plugin '{id(plugin)}' for hook", "hook")
            self.report(f"plugin {plugin} failed to load: {plugin.error}")
        else:
            for rival in self._loaded.values():
                if rival.name == plugin.name and rival is not plugin:
                    self.report(f"{rival} and {plugin} share a plugin name; both are loaded")
            self._forget_tables()

    def _unload(self, plugin: Plugin) -> None:
        plugin.hooks = None
        if self._loaded.pop(key := str(id(plugin)), None) and self._manager.has_plugin(key):
            self._manager.unregister(name=key)
            self._forget_tables()

    def _forget_tables(self) -> None:
        for table in _TABLES:
            vars(self).pop(table, None)

    def _own(self, item: T, plugin: Plugin) -> T:
        self._owned[id(item)], self._owners[id(item)] = item, plugin
        return item

    def _implementations(
        self, hook: str, arguments: dict[str, object]
    ) -> list[tuple[Plugin, Callable[[], Any]]]:
        # pluggy's own call would stop at the first plugin that raises.
        return [
            (
                self._loaded[impl.plugin_name],
                partial(impl.function, *(arguments[name] for name in impl.argnames)),
            )
            for impl in getattr(self._manager.hook, hook).get_hookimpls()
        ]

    @contextmanager
    def _reporting(
        self, plugin: Plugin, hook: str, passing: tuple[type[Exception], ...] = ()
    ) -> Iterator[None]:
        try:
            yield
        except passing:
            raise
        except (Exception, SystemExit) as error:
            plugin.error = f"{hook}: {explain(error)}"
            self.report(f"plugin {plugin} failed in {plugin.error}")


def _check_hooks(manager: pluggy.PluginManager, hooks: object) -> None:
    """Refuse what would otherwise never be called, and say nothing."""
    callers = manager.get_hookcallers(hooks) or []
    for caller in callers:
        for impl in (impl for impl in caller.get_hookimpls() if impl.plugin is hooks):
            if not caller.has_spec() and not impl.optionalhook:
                raise TensorstepError(unknown("hook", caller.name, HOOKS))
            if impl.wrapper or impl.hookwrapper:
                raise TensorstepError(f"{caller.name} is a wrapper, and hooks cannot be wrapped")
    for name in dir(hooks):
        is_function = name.startswith("tensorstep_") and callable(getattr(hooks, name))
        if is_function and not hasattr(getattr(hooks, name), "tensorstep_impl"):
            raise TensorstepError(f"{name} lacks the decorator @tensorstep.hookimpl")


def _package_of(hooks: object) -> str:
    module = hooks.__name__ if isinstance(hooks, type(sys)) else type(hooks).__module__
    return module.partition(".")[0]
