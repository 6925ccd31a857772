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
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return _parent(typed[1:]) or _torchrun()
    if typed[0].endswith("__main__.py"):
        return sys.orig_argv[: len(sys.orig_argv) - len(typed) + 1]
    return [_short(typed[0])]


def _parent(arguments: list[str]) -> list[str]:
    """The launcher as it was typed, up to these arguments. Only Linux tells."""
    try:
        words = os.fsdecode(Path(f"/proc/{os.getppid()}/cmdline").read_bytes()).split("\0")[:-1]
    except OSError:
        return []
    if words[-len(arguments) :] != arguments:
        return []
    words = words[: -len(arguments)]
    is_script = words[1:] and os.path.isfile(words[1]) and os.access(words[1], os.X_OK)
    program, *options = words[1:] if is_script else words
    return [_short(program), *options]


def _torchrun() -> list[str]:
    """As far as the environment tells."""
    env, nodes = os.environ, []
    if (count := env.get("GROUP_WORLD_SIZE", "1")) != "1":
        nodes = ["--nnodes", count, "--node-rank", env["GROUP_RANK"]]
        nodes += ["--master-addr", env["MASTER_ADDR"], "--master-port", env["MASTER_PORT"]]
    torchrun = _short(str(Path(sys.executable).with_name("torchrun")))
    size = env.get("LOCAL_WORLD_SIZE", "1")
    return [torchrun, *nodes, "--nproc-per-node", size, "-m", "tensorstep"]


def _short(program: str) -> str:
    """By its bare name, if a shell finds it so."""
    name = os.path.basename(program)
    return name if shutil.which(name) == program else program
