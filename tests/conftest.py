import json
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest


@dataclass
class Ran:
    status: int
    out: str
    err: str
    outcome: dict | None = None


class Shell:
    """Runs real processes in a test's own folder."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, source):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source).lstrip("\n"))
        return path

    def python(self, *args, **options):
        options.setdefault("input", "")
        command = [sys.executable, *map(str, args)]
        done = subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, timeout=300, **options
        )
        return Ran(done.returncode, done.stdout, done.stderr)

    def tensorstep(self, *args, **options):
        return self.python("-m", "tensorstep", *args, **options)

    def run(self, program, *flags, **options):
        """`tensorstep run` on a path or on source text, with the JSON outcome."""
        path = program if isinstance(program, Path) else self.write("program.py", program).name
        report = self.folder / "outcome.json"
        report.unlink(missing_ok=True)
        ran = self.tensorstep("run", "--json", report, *flags, path, **options)
        ran.outcome = json.loads(report.read_text()) if report.exists() else None
        return ran


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch, tmp_path_factory):
    """No colour, and none of the developer's own settings or history."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "config"))
    monkeypatch.setenv("XDG_DATA_HOME", str(home / "data"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
