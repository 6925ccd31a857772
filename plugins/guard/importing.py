"""Whether a program that has not started yet is going to use a framework."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from tensorstep.core.capture.run import Run

_IMPORT = re.compile(rb"^\s*(?:from\s+([\w.]+)\s+import\s+(.+)|import\s+(.+))", re.MULTILINE)
_BUILT_ON = {"torch": {"transformers", "accelerate", "lightning", "pytorch_lightning", "fastai"}}
_MOST_FILES = 500


def may_import(module: str, run: Run) -> bool:
    """A wrong no costs time: the user's code is then rewritten for NumPy until the import."""
    if module in sys.modules or not run.settings.launched:
        return module in sys.modules
    names = {module, *_BUILT_ON.get(module, ())}
    started = getattr(run.settings.options, "module", None)
    root = Path(sys.path[0])
    pending = list(_files(root, started[0]) if started else _files(Path(sys.argv[0]), ""))
    seen = set(pending)
    while pending and len(seen) < _MOST_FILES:
        path = pending.pop()
        for name in _imports(path):
            if name.partition(".")[0] in names:
                return True
            files = set(_files(path.parent if name.startswith(".") else root, name)) - seen
            pending += files
            seen |= files
    return False


def _files(folder: Path, name: str) -> Iterator[Path]:
    """Those of the user's that importing or running this name executes."""
    parts = [part for part in name.split(".") if part]
    for path in (folder.joinpath(*parts[:count]) for count in range(bool(parts), len(parts) + 1)):
        candidates = (path, Path(f"{path}.py"), path / "__init__.py", path / "__main__.py")
        yield from (file for file in candidates if os.path.isfile(file))


def _imports(path: Path) -> Iterator[str]:
    source = path.read_bytes() if os.access(path, os.R_OK) else b""
    for package, members, modules in _IMPORT.findall(source):
        for word in re.findall(rb"[\w.]+", (members or modules).partition(b"#")[0]):
            yield (package + b"." + word if package else word).decode()
