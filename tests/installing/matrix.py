"""Installs the committed project in fresh environments, and gives each one its main job.

    tox -e install [-- EXTRA ...]

Each extra is installed alone: on every Python, from the wheel, the sdist and the git URL in turn,
and once with the oldest dependencies that we declare. It downloads several gigabytes.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
PYTHONS = ["3.11", "3.12", "3.13"]
JOBS = {  # what `run` is given, and the op that it must blame
    "none": ("clusters.py", "div"),
    "notebook": ("clusters.py", "div"),
    "onnx": ("scorer.onnx --input x=x.npy", "Exp"),
    "jax": ("tracking.py", "div"),
    "tensorflow": ("siamese.py", "Sqrt"),
    "torch": ("train.py", "div"),
}
CELL = """
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
program = "%%tensorstep\\n" + open("clusters.py").read()
for cell in "%load_ext tensorstep", program, "%tensorstep lt":
    shell.run_cell(cell).raise_error()
"""


def call(*command, cwd=None, status=0):
    done = subprocess.run(command, cwd=cwd, input="", capture_output=True, text=True)
    assert done.returncode == status, f"{command} gave {done.returncode}:\n{done.stderr[-3000:]}"
    return done.stdout + done.stderr


def install(folder, python, source, extra, oldest):
    call("uv", "venv", "--python", python, folder)
    pip = ["uv", "pip", "install", "--python", folder / "bin" / "python"]
    extras = [] if extra == "none" else [extra]
    if oldest:
        chosen = [f"--extra={name}" for name in extras]
        call(*pip, "--resolution=lowest-direct", "-r", ROOT / "pyproject.toml", *chosen)
    call(*pip, f"tensorstep[{','.join(extras)}] @ {source}")


def do_main_job(environment, extra):
    work = shutil.copytree(ROOT / "examples", environment / "work")
    python, tensorstep = environment / "bin" / "python", environment / "bin" / "tensorstep"
    program, culprit = JOBS[extra]
    if extra == "onnx":
        call(python, "make_scorer.py", cwd=work)
    if extra == "notebook":
        call(python, "-c", CELL, cwd=work)
    for words in ("", "-o a.tstep --record values"):
        words = f"run --force --json a.json {words} {program}".split()
        call(tensorstep, *words, cwd=work, status=3)
        outcome = json.loads((work / "a.json").read_text())
        assert culprit in outcome["culprit"]["op"] and not outcome["gaps"], outcome
    assert "Born in" in call(tensorstep, "open", "a.tstep", "-c", "lt", "-c", "why", cwd=work)
    call(tensorstep, "report", "a.tstep", "-o", "a.html", cwd=work)
    call(tensorstep, "diff", "a.tstep", "a.tstep", cwd=work)
    if extra == "none":
        (work / "m.onnx").touch()
        assert "tensorstep[onnx]" in call(tensorstep, "run", "m.onnx", cwd=work, status=2)
        wrapper = "import tensorstep.tfdbg as d; d.LocalCLIDebugWrapperSession"
        assert "tensorstep[tensorflow]" in call(python, "-c", wrapper, cwd=work, status=1)


def main(extras):
    failed = False
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        call("git", "clone", ROOT, folder / "clone")
        call("uv", "build", "--out-dir", folder, folder / "clone")
        built = [next(folder.glob(pattern)).as_uri() for pattern in ("*.whl", "*.tar.gz")]
        sources = [*built, "git+" + (folder / "clone").as_uri()]
        for turn, extra in enumerate(extras):
            for index, python in enumerate([*PYTHONS, PYTHONS[0]]):
                source, oldest = sources[(turn + index) % 3], index == len(PYTHONS)
                environment = folder / "environment"
                print(extra, python, Path(source).name, "oldest" * oldest, end=": ", flush=True)
                try:
                    install(environment, python, source, extra, oldest)
                    do_main_job(environment, extra)
                    print("ok")
                except AssertionError as error:
                    failed = True
                    print(error)
                shutil.rmtree(environment, ignore_errors=True)
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(JOBS)))
