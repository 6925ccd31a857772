"""Nothing is loaded from the user's folder unasked, and the user's files stay the user's."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tensorstep
from tensorstep.core.shadowing import LIBRARIES

PACKAGE = Path(tensorstep.__file__).parent
# Python itself imports these before it has reached any of tensorstep.
BEFORE_US = "import runpy, sys, re; print(*sys.modules)"
COMMANDS = ["lt", "pt sqrt", "eval `sqrt:0` + 1", "lst", "summary", "why", "config show", "report"]
NAN = "import numpy as np\nnp.seterr(all='ignore')\nprint(np.sqrt(np.ones(3) - 2))\n"


def imported_by_us():
    for folder in ("core", "plugins", "frontends"):
        for file in (PACKAGE / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.Import):
                    yield from (alias.name.partition(".")[0] for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    yield node.module.partition(".")[0]


@pytest.fixture
def traps(shell):
    """A file for every module that anyone might import, each of which must not be run."""
    spared = {*shell.python("-c", BEFORE_US).out.split(), "numpy", "__main__"}
    for name in (sys.stdlib_module_names | LIBRARIES | {"org"}) - spared:
        shell.write(f"{name}.py", "import os\nos.write(2, b'TRAP ' + __name__.encode())\nmine = 1")


def test_every_library_that_we_import_is_shielded():
    frameworks = {"torch", "tensorflow", "keras", "jax", "onnx", "onnxruntime", "pytest", "_pytest"}
    ours = set(imported_by_us()) - sys.stdlib_module_names - frameworks - {"tensorstep"}
    assert ours <= LIBRARIES


def test_no_file_in_the_folder_takes_the_place_of_a_library(shell, traps):
    shell.write("pyproject.toml", "[tool.tensorstep]\nrecord = 'values'")
    commands = [word for line in COMMANDS for word in ("-c", line)]
    ran = shell.run(NAN, "-o", "run.tstep", *commands)
    assert "TRAP" not in ran.err and ran.outcome["culprit"]["op"] == "sqrt", ran.err
    assert "fail" not in ran.err and "no command named 'lst'" in ran.err, ran.err
    ran = shell.tensorstep("open", "run.tstep", "--ui", "json", "-c", "pt sqrt")
    assert (ran.status, ran.err) == (0, "") and '"nan"' in ran.out


def test_nor_in_a_program_that_imports_us(shell, traps):
    source = """
        import tensorstep as ts
        with ts.record("run.tstep", values=True):
            import numpy as np
            np.seterr(all="ignore")
            np.sqrt(np.ones(3) - 2)
        print(ts.open("run.tstep").find("has_nan")[0].op)
    """
    ran = shell.python(shell.write("program.py", source))
    assert "TRAP" not in ran.err and ran.out == "sqrt\n", ran.err


def test_the_program_gets_its_own_files_as_under_python(shell):
    names = ["csv", "json", "difflib", "calendar", "pluggy", "argparse", "platformdirs", "pkgutil"]
    for name in names:
        shell.write(f"work/{name}.py", f"print('own', __name__)\nmine = {name!r}")
    shell.write("work/email/__init__.py", "")
    shell.write("work/email/message.py", "mine = 'message'")
    imports = "".join(f"import {name}\nprint({name}.mine)\n" for name in [*names, "email.message"])
    program = shell.write("work/train.py", imports + NAN + "import json\nprint(json.mine)")
    plain = shell.python(program)
    ran = shell.run(program, "-c", "lst", "-c", "config show")
    assert plain.status == 0 and ran.out.startswith(plain.out), ran.err
    assert "did you mean" in ran.err and "paging" in ran.out and ran.outcome["harm"] == "result"


def test_a_package_that_lies_in_the_folder_is_not_installed(shell, install, monkeypatch):
    site = install("lying", "print('LOADED')")
    assert "LOADED" in shell.tensorstep("plugins").out
    monkeypatch.delenv("PYTHONPATH")
    shutil.copytree(site, shell.folder, dirs_exist_ok=True)
    source = "import tensorstep as ts\nwith ts.watch(): print('ran')"
    program = shell.write("program.py", source)
    assert "lying" not in shell.tensorstep("plugins").out
    for words in (["-c", source], [program], ["-m", "tensorstep", "run", program]):
        assert shell.python(*words).out == "ran\n"


def test_a_file_named_like_an_installed_plugin_does_not_replace_it(shell, install):
    install("real", "print('REAL')")
    shell.write("pkg_real.py", "print('IMPOSTOR')")
    assert shell.python("-c", "import tensorstep as ts; ts.Registry()").out == "REAL\n"


def test_a_trace_folder_is_only_read(cli, recorded, tmp_path):
    (folder := tmp_path / "dump").mkdir()
    for name in ("conftest.py", "tensorstep_plugin.py", "__init__.py", "pyproject.toml"):
        (folder / name).write_text("print('LOADED tensorstep')")
    ran = cli("open", shutil.copy(recorded, folder), "-c", "lt")
    assert ran.status == 0 and "LOADED" not in ran.out


def test_nothing_is_patched_where_no_name_clashes(tmp_path):
    (tmp_path / "model.py").touch()
    source = "import tensorstep; print(__import__)"
    out = subprocess.check_output([sys.executable, "-c", source], text=True)
    assert out == "<built-in function __import__>\n"
