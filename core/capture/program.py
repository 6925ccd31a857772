"""Runs a script or a module as Python would, or a model as its backend does."""

import ast
import builtins
import importlib.util
import os
import pkgutil
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from tensorstep.core.capture.run import Run
from tensorstep.core.errors import TensorstepError
from tensorstep.core.extensions import Backend
from tensorstep.core.shadowing import shield
from tensorstep.core.source import parse_quietly

_HEAD = 1 << 12  # bytes that tell whether a file is text
_LONGEST_SCRIPT = 1 << 22  # bytes, of one that does not say by its name or first line what it is
_ADVICE = {
    ".tstep": "`tensorstep open` reads a trace",
    ".ipynb": "in a notebook, use `%load_ext tensorstep`",
}


@dataclass
class Program:
    """`locate` finds it and sets `sys.argv` and `sys.path`; `execute` runs it as `__main__`."""

    target: str
    arguments: Sequence[str]
    is_module: bool = False
    _model: Callable[[Run], object] | None = None

    def locate(self, backends: Iterable[Backend] = (), options: Namespace | None = None) -> None:
        """Fails early, before any of the user's code runs and any file is written."""
        is_file, backends = not self.is_module and os.path.isfile(self.target), list(backends)
        if is_file and (load := next((b.load for b in backends if b.runs(self.target)), None)):
            if self.arguments:
                raise TensorstepError(f"{self.target} takes no arguments")
            self._model = load(self.target, options or Namespace())
            return
        sys.argv = ["-m" if self.is_module else self.target, *self.arguments]
        if self.is_module:
            _put_first_on_path(os.getcwd())
            self._find(self.target.partition(".")[0])
        elif not os.path.exists(self.target):
            raise TensorstepError(f"cannot run {self.target}: no such file")
        elif not os.access(self.target, os.R_OK):
            raise TensorstepError(f"cannot run {self.target}: permission denied")
        elif is_file and (what := _what_else(self.target)):
            models = "".join(f" and {b.suffix} files" for b in backends if b.load and b.suffix)
            advice = _ADVICE.get(Path(self.target).suffix, f"`run` takes Python programs{models}")
            raise TensorstepError(f"cannot run {self.target}: {what}; {advice}")
        elif pkgutil.get_importer(self.target):  # a folder or a zip file
            _put_first_on_path(os.path.abspath(self.target))
            self._main_in_folder()
        else:
            _put_first_on_path(os.path.dirname(os.path.realpath(self.target)))

    def execute(self, run: Run) -> None:
        if self._model:
            self._model(run)
            return
        main = ModuleType("__main__")
        vars(main).update(__builtins__=builtins, __annotations__={}, __cached__=None)
        loader: Any
        if spec := self._spec(run):
            filename, loader = spec.origin or self.target, spec.loader
            vars(main).update(__spec__=spec, __package__=spec.parent, __cached__=spec.cached)
            source = loader.get_data(filename)
        else:
            filename = os.path.join(os.getcwd(), self.target)
            loader, source = SourceFileLoader("__main__", filename), Path(filename).read_bytes()
        vars(main).update(__file__=filename, __loader__=loader)
        run.sources.own_roots += (filename,)
        code = compile(source, filename, "exec", dont_inherit=True)
        for tracer in run.tracers.values():
            code = tracer.prepare(code, source)
        sys.modules["__main__"] = main
        exec(code, vars(main))

    def _spec(self, run: Run) -> ModuleSpec | None:
        if not self.is_module:
            return self._main_in_folder() if pkgutil.get_importer(self.target) else None
        # The module's package is the user's code, even where it is installed like a library.
        package = self._find(self.target.partition(".")[0]).submodule_search_locations
        run.sources.own_roots += tuple(folder + os.sep for folder in package or ())
        spec = self._find(self.target)
        if spec.submodule_search_locations is not None:
            spec = self._find(f"{self.target}.__main__")
        if not spec.has_location:
            raise TensorstepError(f"cannot run {self.target}: it has no source file")
        sys.argv[0] = spec.origin or self.target
        return spec

    def _main_in_folder(self) -> ModuleSpec:
        finder: Any = pkgutil.get_importer(os.path.abspath(self.target))
        spec: ModuleSpec | None = finder.find_spec("__main__")
        if spec is None:
            raise TensorstepError(f"cannot run {self.target}: it holds no __main__.py")
        return spec

    def _find(self, name: str) -> ModuleSpec:
        try:
            spec = importlib.util.find_spec(name)
        except (ModuleNotFoundError, ValueError) as error:
            if isinstance(error, ImportError) and not name.startswith(error.name or ""):
                raise  # one of the program's own imports
            spec = None
        if spec is None:
            raise TensorstepError(f"cannot run {self.target}: no module named {name}")
        return spec


def _what_else(path: str) -> str | None:
    """Why a file is no Python program. One that is meant as one gets Python's own errors."""
    if finder := pkgutil.get_importer(path):
        return None if finder.find_spec("__main__") else "it is an archive with no __main__.py"
    with open(path, "rb") as file:
        head = file.read(_HEAD)
    if b"\0" in head:
        return "it is a binary file"
    first_line = head.partition(b"\n")[0]
    if path.lower().endswith((".py", ".pyw")) or (head[:2] == b"#!" and b"python" in first_line):
        return None
    if os.path.getsize(path) > _LONGEST_SCRIPT:
        return "it is too large for a script"
    try:
        nodes = ast.walk(parse_quietly(Path(path).read_bytes()))
    except SyntaxError as error:
        return f"it is not Python (line {error.lineno or 1}: {error.msg})"
    except (ValueError, RecursionError, MemoryError):
        return "it is not Python"
    acts = any(isinstance(node, ast.Call | ast.Import | ast.ImportFrom) for node in nodes)
    return None if acts or not Path(path).suffix else "it holds data, not a program"


def _put_first_on_path(folder: str) -> None:
    if not sys.flags.safe_path:
        sys.path[0] = folder
        shield(folder)
