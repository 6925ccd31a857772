"""The tutorial, word for word, in a fresh environment that has only our wheel and pytest."""

import json
import os
import runpy
import shlex
import subprocess
import sys
import venv

import pytest

from ..manual.transcripts import ROOT, assert_shows, blocks_of, sessions_in  # noqa: TID252

GENERATOR = runpy.run_path(str(ROOT / "docs" / "generate.py"))
EXAMPLE = GENERATOR["EXAMPLE"]
TUTORIAL = blocks_of("docs/plugins.md")
FILES = {block.file: block.text for block in TUTORIAL if block.file}


@pytest.mark.parametrize("page", ["plugins.md", "hooks.md", "reference.md"])
def test_a_generated_page_is_current(page):
    is_current = (ROOT / "docs" / page).read_text() == GENERATOR["pages"]()[page]
    assert is_current, "run: python docs/generate.py"


def test_the_tutorial_holds_the_whole_example():
    files = [*EXAMPLE.rglob("*.py"), *EXAMPLE.glob("*.toml")]
    assert {file.relative_to(EXAMPLE).as_posix(): file.read_text() for file in files} == FILES


class Environment:
    def __init__(self, folder):
        venv.create(folder / "venv", with_pip=True)
        self.python = folder / "venv" / "bin" / "python"
        self.project = folder / "project"
        self.project.mkdir()

    def __call__(self, line):
        """The exit status, and stdout and stderr as a terminal would interleave them."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "PYTEST"))}
        path = f"{self.python.parent}{os.pathsep}{os.defpath}"
        done = subprocess.run(
            line,
            shell=True,
            cwd=self.project,
            env=inherited | {"PATH": path, "PIP_DISABLE_PIP_VERSION_CHECK": "1"},
            input="",
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=600,
        )
        return done.returncode, done.stdout

    def succeed(self, line):
        status, output = self(line)
        assert status == 0, output
        return output


def follow_the_tutorial(environment):
    """In the page's own order, so that no command uses a file that comes later."""
    commands = 0
    for block in TUTORIAL:
        if block.file:
            block.save(environment.project)
        elif block.language == "python":
            environment.succeed(f"python -c {shlex.quote(block.text)}")
        else:
            for ((line, listed),) in sessions_in(block.text):
                status, output = environment(line)
                assert status in (0, 3), f"$ {line}\n{output}"
                assert_shows(output, listed)
                commands += 1
    return commands


def test_the_example_from_the_tutorial_to_its_removal(tmp_path):
    """One test, as the environment is slow to make and each part needs the one before."""
    environment = Environment(tmp_path)
    environment.succeed(f"pip wheel -q --no-deps -w ../wheels '{ROOT}'")
    environment.succeed("pip install -q --no-compile ../wheels/*.whl pytest")
    assert follow_the_tutorial(environment) >= 8

    # What the package adds is a full citizen.
    assert "Show the largest values" in environment.succeed("tensorstep open demo.tstep -c help")
    assert "--warn-above" in environment.succeed("tensorstep run --help")
    commands = "-c 'top sub -k 1' -c detach"
    paused = environment(
        f"tensorstep run --ui json --break 'if mostly_negative' {commands} demo.py"
    )
    answers = [json.loads(line) for line in paused[1].splitlines() if line.startswith("{")]
    assert {"tensor": "sub:0", "largest": [5.0]} in answers, paused
    find = "import tensorstep as ts; print(*ts.open('demo.tstep').find('mostly_negative').names())"
    assert set(environment.succeed(f'python -c "{find}"').split()) == {"sub:0", "mul:0"}
    assert "born in sqrt" in environment.succeed("tensorstep open demo.tstep -c why")
    assert "Born in" in environment.succeed("tensorstep open -p no:example demo.tstep -c why")
    (environment.project / "junk.npy").write_text("junk")
    assert environment("tensorstep open . -c lt")[1].startswith("tensorstep: junk.npy is not an")

    mypy = f"'{sys.executable}' -m mypy --strict --python-executable '{environment.python}' src"
    assert "no issues found in 7 source files" in environment.succeed(mypy)

    environment.succeed("pip uninstall -q -y tensorstep-example")
    assert "example" not in environment.succeed("tensorstep plugins")
    for words, cause in {
        "demo.tstep -c 'top mul'": "no command named 'top'",
        "demo.tstep -c 'lt -f mostly_negative'": "no filter named 'mostly_negative'",
        "demo.tstep --ui markdown": "no frontend named 'markdown'",
    }.items():
        status, output = environment(f"tensorstep open {words}")
        assert status == 2 and cause in output
