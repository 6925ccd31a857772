"""Each page's transcripts and code are run, in order, in a copy of `examples`, on a terminal.

In a transcript `...` stands for any text. Spacing does not count, nor does what is shown before the
first line that a command lists, or after the last.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pexpect
import pytest

ROOT = Path(__file__).parents[2]
PROMPT = "tensorstep> "
BLOCK = re.compile(r"^```(console|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
ESCAPES = re.compile(r"\x1b\[[\d;?]*[a-zA-Z]")
ENVIRONMENTS = {  # of tox; other pages are run in `main`
    "tutorials/tensorflow.md": "tensorflow",
    "tutorials/jax.md": "compiled",
    "tutorials/onnx.md": "compiled",
}


def pages():
    for path in sorted((ROOT / "docs" / "tutorials").rglob("*.md")):
        name = path.relative_to(ROOT / "docs").as_posix()
        if BLOCK.search(path.read_text()):
            mark = getattr(pytest.mark, ENVIRONMENTS.get(name, "main"))
            yield pytest.param(path, id=name, marks=mark)


def assert_shows(shown, listed):
    def squeezed(text):
        return "\n".join(" ".join(line.split()) for line in text.splitlines() if line.strip())

    shown = squeezed(ESCAPES.sub("", shown))
    pattern = ".*?".join(re.escape(part.strip()) for part in squeezed(listed).split("..."))
    assert re.search(pattern, shown, re.DOTALL), f"expected:\n{listed}\nshown:\n{shown}"
    assert "Traceback" in listed or "Traceback" not in shown, shown


def follow(transcript, environment):
    """One shell command, with what is typed at its prompt."""
    first, *turns = re.split(f"^{PROMPT}", transcript, flags=re.MULTILINE)
    command, _, listed = first.partition("\n")
    options = {"env": environment, "encoding": "utf-8", "timeout": 240, "dimensions": (200, 160)}
    with pexpect.spawn("bash", ["-c", command], **options) as child:
        for turn in turns:
            child.expect_exact(PROMPT)
            assert_shows(child.before, listed)
            line, _, listed = turn.partition("\n")
            child.sendline(line)
        asks = child.expect_exact([pexpect.EOF, PROMPT])
        assert_shows(child.before, listed)
        if asks:
            child.sendline("quit")
            child.expect(pexpect.EOF)
    assert child.exitstatus in (0, 3) or listed.startswith("tensorstep: "), command


@pytest.mark.parametrize("page", list(pages()))
def test_a_page_shows_what_happens(page, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples", tmp_path / "examples"))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "TERM": "dumb"}
    for language, text in BLOCK.findall(page.read_text()):
        if language == "python":
            Path("snippet.py").write_text(text)
            subprocess.run([sys.executable, "snippet.py"], check=True, timeout=240)
        else:
            before, *transcripts = re.split(r"^\$ ", text, flags=re.MULTILINE)
            assert not before, "a transcript begins with a command"
            for transcript in transcripts:
                follow(transcript, environment)
