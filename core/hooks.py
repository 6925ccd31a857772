"""Calls the hooks of loaded plugins. One broken plugin never stops another."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import pluggy

from tensorstep.core import hookspecs
from tensorstep.core.discovery import Plugin
from tensorstep.core.errors import TensorstepError, describe, unknown
from tensorstep.core.faults import explain
from tensorstep.core.guards import checked_answer, guarded, require

T = TypeVar("T")

HOOKS = [name for name in vars(hookspecs) if name.startswith("tensorstep_")]


class Hooks(ABC):
    """It remembers which plugin handed over what, so that a fault is told with its owner."""

    def __init__(self) -> None:
        self._manager = pluggy.PluginManager("tensorstep")
        self._manager.add_hookspecs(hookspecs)
        self._loaded: dict[str, Plugin] = {}  # by the name that pluggy knows
        self._owners: dict[int, Plugin] = {}
        self._owned: WeakValueDictionary[int, Any] = WeakValueDictionary()

    @abstractmethod
    def report(self, problem: str) -> None: ...

    @abstractmethod
    def _forget_tables(self) -> None:
        """A plugin has come or gone."""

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
