"""A third party can do what the built-ins do, and pays for nothing that it does not use."""

import ast
import importlib
from pathlib import Path

import numpy as np
import pytest

import tensorstep as ts
from tensorstep.core.hooks import HOOKS

PACKAGE = Path(ts.__file__).parent
HEAVY = {"numpy", "torch", "tensorflow", "jax", "google", "prompt_toolkit", "ml_dtypes", "pytest"}
MODULES = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
IDLE = "".join(
    f"@ts.hookimpl\ndef tensorstep_{hook}() -> list[ts.Filter | ts.Command]:\n    return []\n"
    for hook in ("filters", "commands", "cli", "insert_watches")
)


def core_imports():
    for file in [*(PACKAGE / "plugins").rglob("*.py"), *(PACKAGE / "frontends").rglob("*.py")]:
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ImportFrom) and str(node.module).startswith("tensorstep.core"):
                yield from ((node.module, alias.name) for alias in node.names)
            elif isinstance(node, ast.Import):
                assert not any(alias.name.startswith("tensorstep.core") for alias in node.names)


def packages_after(shell, source):
    ran = shell.python("-c", MODULES + source)
    assert ran.status == 0, ran.err
    return {name.partition(".")[0] for name in ran.err.split()}


def test_the_face_exports_all_that_the_built_ins_use_of_the_core():
    used = set(core_imports())
    missing = [
        f"{module}.{name}"
        for module, name in sorted(used)
        if getattr(ts, name, ...) is not getattr(importlib.import_module(module), name)
    ]
    assert used and not missing


def test_every_exported_name_exists():
    assert [name for name in ts.__all__ if not hasattr(ts, name)] == []


@pytest.mark.parametrize("words", [["--help"], ["run", "--help"]])
def test_help_imports_no_framework_and_no_numpy(shell, install, words):
    install("idle", IDLE)
    loaded = packages_after(shell, f"from tensorstep.frontends.cli import main; main({words})")
    assert "pkg_idle" in loaded and not loaded & HEAVY


def test_the_testing_module_needs_pytest_only_for_its_suites(shell):
    source = "from tensorstep.testing import Debugger; Debugger({'a': 1}).text('lt')"
    assert "pytest" not in packages_after(shell, source)


def test_an_idle_plugin_is_not_called_per_op():
    def program(x):
        for _ in range(50):
            x = x + 1

    calls = []

    class Idle:
        pass

    for name in HOOKS:
        setattr(Idle, name, ts.hookimpl(lambda self, name=name: calls.append(name)))
    ts.register(Idle)
    with ts.watch() as run:
        before = len(calls)
        program(np.ones(2))
        assert len(calls) == before > 0
    assert run.outcome.ops >= 50
