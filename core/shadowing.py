"""Keeps the files in the program's folder apart from the modules that tensorstep imports.

Python puts the script's folder, or the current one, first on `sys.path`. If it holds a `csv.py`,
the program must get that file and we must get the library. Nothing is patched unless a name
clashes. This module runs before it can protect itself, so it imports only what Python has loaded.
"""

import builtins
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, ModuleType
    from typing import Any

LIBRARIES = frozenset(
    "IPython google google_crc32c lazy_loader matplotlib ml_dtypes numpy platformdirs pluggy "
    "prompt_toolkit pygments threadpoolctl wcwidth xxhash".split()
)
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_LOADED_BEFORE_US = frozenset(sys.modules)

_folders: set[str] = set()
_clashes: set[str] = set()
_set_aside: "dict[str, ModuleType]" = {}  # of the clashing modules, those not in sys.modules now
_import = builtins.__import__


def shield(folder: str | None = None) -> None:
    """Call this once a folder of the user's is on `sys.path`. By default, the one Python added."""
    global _import
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    folders = [folder] if folder else [os.curdir, os.path.dirname(_real(script or "main"))]
    _folders.update(map(_real, folders))
    for name in {name for at in _own_entries() for name in _modules_in(sys.path[at])} - _clashes:
        file = getattr(sys.modules.get(name), "__file__", None)
        if name in sys.modules and not (file and _is_users(file)):
            if name in _LOADED_BEFORE_US:
                continue  # the program gets the library without us, too
            _set_aside.update(_take({name}))
        _clashes.add(name)
    if _clashes and builtins.__import__ is not _import_for_either:
        _import, builtins.__import__ = builtins.__import__, _import_for_either


class libraries_only:
    """In this block, imports do not see the user's folder, if a name in it clashes or `always`."""

    entered = 0

    def __init__(self, *, always: bool = False) -> None:
        self._hidden = _own_entries() if always or _clashes else []

    def __enter__(self) -> None:
        self._removed = [(at, sys.path.pop(at)) for at in reversed(self._hidden)]
        if not libraries_only.entered:
            _exchange()
        libraries_only.entered += 1

    def __exit__(self, *exception: object) -> None:
        libraries_only.entered -= 1
        if not libraries_only.entered:
            _exchange()
        for at, entry in reversed(self._removed):
            sys.path.insert(at, entry)


def library_path() -> list[str]:
    """`sys.path` without the user's folder."""
    own = _own_entries()
    return [entry for at, entry in enumerate(sys.path) if at not in own]


def _own_entries() -> list[int]:
    """Where the user's folder is on `sys.path` unasked: not by PYTHONPATH or an installation."""
    asked = {_real(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry}
    folders = (_folders | {_real(os.curdir)}) - asked - {_real(_STANDARD_LIBRARY)}
    ahead = sys.path.index(_STANDARD_LIBRARY) if _STANDARD_LIBRARY in sys.path else 1
    return [
        at
        for at, entry in enumerate(sys.path)
        if entry == "" or (at < ahead and _real(entry) in folders)
    ]


def _modules_in(folder: str) -> list[str]:
    """Those of a folder's modules that are named like a library's."""
    try:
        names = {entry.removesuffix(".py") for entry in os.listdir(folder or os.curdir)}
    except OSError:
        return []
    return [
        name
        for name in names & (sys.stdlib_module_names | LIBRARIES)
        if os.path.isfile(os.path.join(folder, f"{name}.py"))
        or os.path.isfile(os.path.join(folder, name, "__init__.py"))
    ]


def _import_for_either(
    name: str, globals: "Any" = None, locals: "Any" = None, fromlist: "Any" = (), level: int = 0
) -> "ModuleType":
    if not level and not libraries_only.entered:
        if name.partition(".")[0] in _clashes:
            ours = _is_for_us(sys._getframe().f_back)
        else:
            module = sys.modules.get(name)
            may_load = module is None or (fromlist and hasattr(module, "__path__"))
            ours = bool(may_load) and _is_ours(globals or {})
        if ours:
            with libraries_only():
                return _import(name, globals, locals, fromlist, level)
    return _import(name, globals, locals, fromlist, level)


def _is_for_us(frame: "FrameType | None") -> bool:
    """Whether we import, or a library that we have called."""
    while frame:
        names = frame.f_globals
        if names is not globals():
            if _is_ours(names):
                return True
            if names.get("__name__") == "__main__" or _is_users(frame.f_code.co_filename):
                return False
        frame = frame.f_back
    return False


def _is_ours(module_globals: "dict[str, Any]") -> bool:
    return str(module_globals.get("__name__")).partition(".")[0] == "tensorstep"


def _is_users(file: str) -> bool:
    return not (file.startswith(("<frozen", _STANDARD_LIBRARY)) or f"-packages{os.sep}" in file)


def _exchange() -> None:
    taken = _take(_clashes) if _clashes else {}
    sys.modules.update(_set_aside)
    _set_aside.clear()
    _set_aside.update(taken)


def _take(packages: set[str]) -> "dict[str, ModuleType]":
    names = [name for name in list(sys.modules) if name.partition(".")[0] in packages]
    return {name: sys.modules.pop(name) for name in names}


def _real(path: str) -> str:
    try:
        return os.path.realpath(path)
    except (OSError, TypeError, ValueError):  # the current folder is gone, or it is no path
        return ""
