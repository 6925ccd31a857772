"""The tutorial, word for word, in a fresh environment that has only our wheel and pytest."""

import json
import os
import re
import runpy
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
GENERATOR = runpy.run_path(str(ROOT / "docs" / "generate.py"))
EXAMPLE = GENERATOR["EXAMPLE"]
TUTORIAL = (ROOT / "docs" / "plugins.md").read_text()
FILES = {name: content for name, _, content in GENERATOR["EMBEDDED_FILE"].findall(TUTORIAL)}


@pytest.mark.parametrize("page", ["plugins.md", "hooks.md", "reference.md"])
def test_a_generated_page_is_current(page):
    is_current = (ROOT / "docs" / page).read_text() == GENERATOR["pages"]()[page]
    assert is_current, "run: python docs/generate.py"


def test_the_tutorial_holds_the_whole_example():
    files = [*EXAMPLE.rglob("*.py"), *EXAMPLE.glob("*.toml")]
    assert {file.relative_to(EXAMPLE).as_posix(): file.read_text() for file in files} == FILES


def test_the_code_in_the_page_on_testing_passes(shell):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "testing.md").read_text(), re.S)
    ran = shell.python("-m", "pytest", "-q", shell.write("test_page.py", "\n".join(blocks)))
    assert ran.status == 0, ran.out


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
    blocks = re.finditer(r"(?ms)^(?:`([\w/.]+)`:\n\n)?```(\w+)\n(.*?)^```$", TUTORIAL)
    commands = 0
    for name, language, content in (block.groups() for block in blocks):
        if name:
            (environment.project / name).parent.mkdir(parents=True, exist_ok=True)
            (environment.project / name).write_text(content)
        for step in re.split(r"(?m)^\$ ", content)[1:] if language == "console" else ():
            line, _, shown = step.partition("\n")
            status, output = environment(line)
            pattern = ".*".join(map(re.escape, re.split(r"\s*\.\.\.\s*", shown)))
            assert status in (0, 3) and re.fullmatch(pattern, output, re.S), f"$ {line}\n{output}"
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
