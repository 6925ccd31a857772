import json
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "programs"


@dataclass
class Ended:
    statuses: list[int]
    out: str
    err: str
    outcome: dict | None

    @property
    def culprit(self):
        place = self.outcome["culprit"]
        return place and (place["rank"], place["line"], place["phase"], place["step"])


@pytest.fixture(scope="session")
def launcher():
    command = [sys.executable, PROGRAMS / "launcher.py"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=environment, **pipes) as process:
        yield process


class Jobs:
    """Starts the ranks of a job as torchrun does, but never ends one."""

    def __init__(self, launcher, folder):
        self._launcher = launcher
        self.folder = folder
        self.temporary = folder / "tmp"
        self.temporary.mkdir()
        shutil.copytree(PROGRAMS, folder, dirs_exist_ok=True)

    def line(self, name, file="train.py"):
        lines = (self.folder / file).read_text().splitlines()
        return next(n for n, text in enumerate(lines, 1) if text.endswith(f"# {name}"))

    def python(self, *words, size=2, **variables):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(size)}
        shared |= {"GLOO_SOCKET_IFNAME": "lo", "TMPDIR": str(self.temporary), **variables}
        out, err, report = (self.folder / name for name in ("out.txt", "err.txt", "outcome.json"))
        for file in (out, err, report):
            file.unlink(missing_ok=True)
        environments = [shared | {"RANK": str(rank)} for rank in range(size)]
        job = {"folder": str(self.folder), "words": words, "environments": environments}
        print(json.dumps(job), file=self._launcher.stdin, flush=True)
        statuses = json.loads(self._launcher.stdout.readline())
        outcome = json.loads(report.read_text()) if report.exists() else None
        return Ended(statuses, out.read_text(), err.read_text(), outcome)

    def run(self, line, **options):
        return self.python("run", "--json", "outcome.json", *line.split(), **options)


@pytest.fixture
def jobs(launcher, tmp_path):
    return Jobs(launcher, tmp_path)
