"""Acts when the program imports a module."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class ImportWatcher:
    """First in `sys.meta_path` while it is installed. The other finders do the finding."""

    def __init__(self) -> None:
        self.revise: list[Callable[[ModuleSpec], object]] = []  # may change any spec found
        self._waiting: dict[str, list[Callable[[], object]]] = {}

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    def remove(self) -> None:
        self._waiting.clear()
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def when_imported(self, name: str, callback: Callable[[], object]) -> None:
        """Call back once the module has been executed, or now if it has."""
        if sys.modules.get(name):
            callback()
        else:
            self._waiting.setdefault(name, []).append(callback)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :] if self in sys.meta_path else []
        specs = (f.find_spec(name, path, target) for f in later if hasattr(f, "find_spec"))
        if spec := next(filter(None, specs), None):
            for revise in self.revise:
                revise(spec)
            if name in self._waiting and spec.loader:
                spec.loader = _Notifying(spec.loader, self._imported)  # type: ignore[assignment]
        return spec

    def _imported(self, name: str) -> None:
        for callback in self._waiting.pop(name, ()):
            callback()


class _Notifying:
    def __init__(self, loader: Any, imported: Callable[[str], None]) -> None:
        self._loader = loader
        self._imported = imported

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._imported(name)
