"""The command that runs the program again, and traces it from a step on."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from tensorstep.core.capture.run import Run

_OURS = {"--fast": 0, "--from-step": 1, "--every": 1}  # with the number of their values


def command_from(run: Run, step: int) -> str | None:
    """None where the run was not started from a shell."""
    options = run.settings.options
    typed: list[str] = getattr(options, "typed", [])
    program = [*(getattr(options, "module", None) or ()), *getattr(options, "program", ())]
    end = len(typed) - len(program)
    if not program or "run" not in typed[1:end] or not typed[-1].endswith(program[-1]):
        return None
    start = typed.index("run", 1) + 1
    added = ["--from-step", str(step)]
    if (options.output or options.json) and not options.force:
        added.append("--force")  # this run has written them
    own = _without_ours(typed[start:end])
    return shlex.join([*_launcher(typed), *typed[1:start], *added, *own, *typed[end:]])


def _without_ours(words: list[str]) -> list[str]:
    kept, values = [], 0
    for word in words:
        if values:
            values -= 1
        elif word.partition("=")[0] in _OURS:
            values = _OURS.get(word, 0)
        else:
            kept.append(word)
    return kept


def _launcher(typed: list[str]) -> list[str]:
    if (size := os.environ.get("LOCAL_WORLD_SIZE")) and "TORCHELASTIC_RUN_ID" in os.environ:
        nodes = []
        if (count := os.environ.get("GROUP_WORLD_SIZE", "1")) != "1":
            nodes = ["--nnodes", count, "--node-rank", os.environ["GROUP_RANK"]]
            nodes += ["--master-addr", os.environ["MASTER_ADDR"]]
            nodes += ["--master-port", os.environ["MASTER_PORT"]]
        torchrun = _short(str(Path(sys.executable).with_name("torchrun")))
        return [torchrun, *nodes, "--nproc-per-node", size, "-m", "tensorstep"]
    if typed[0].endswith("__main__.py"):
        return sys.orig_argv[: len(sys.orig_argv) - len(typed) + 1]
    return [_short(typed[0])]


def _short(program: str) -> str:
    """By its bare name, if a shell finds it so."""
    name = os.path.basename(program)
    return name if shutil.which(name) == program else program
