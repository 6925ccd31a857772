"""Each page's transcripts and code are run, in order, in a copy of `examples`, on a terminal."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pexpect
import pytest

from .transcripts import PROMPT, ROOT, assert_shows, blocks_of, lines_of, sessions_in

PAGES = ["README.md", *sorted(p.relative_to(ROOT).as_posix() for p in ROOT.glob("docs/**/*.md"))]
ENVIRONMENTS = {  # of tox; other pages are run in `main`
    "docs/tfdbg.md": "tensorflow",
    "docs/tutorials/tensorflow.md": "tensorflow",
    "docs/tutorials/jax.md": "compiled",
    "docs/tutorials/onnx.md": "compiled",
}
_GENERATED = "plugins/test_example_package.py::test_a_generated_page_is_current"
_TUTORIAL = "plugins/test_example_package.py::test_the_example_from_the_tutorial_to_its_removal"
_WALKTHROUGHS = "tensorflow/compat/test_walkthroughs.py::"
CLAIMED = {  # the blocks that another test runs, by page and language
    ("docs/from-tfdbg-and-tdb.md", "console"): _WALKTHROUGHS + "test_a_walkthrough_is_true",
    ("docs/from-tfdbg-and-tdb.md", "python"): _WALKTHROUGHS + "test_the_code_on_the_page_runs",
    ("docs/hooks.md", "text"): _GENERATED,
    ("docs/reference.md", "text"): _GENERATED,
    ("docs/notebook.md", "ipython"): "notebook/test_example.py::test_the_cells_of_the_manual_run",
    **{("docs/plugins.md", language): _TUTORIAL for language in ("console", "python", "toml")},
}
DIAGRAM = ("docs/architecture.md", "")  # it shows no command and no output


def blocks_to_run(page):
    return [
        block
        for block in blocks_of(page)
        if (page, block.language) not in (*CLAIMED, DIAGRAM)
        and not all("pip install" in line for line in block.text.splitlines())
    ]


def marked_pages():
    for page in filter(blocks_to_run, PAGES):
        yield pytest.param(page, marks=getattr(pytest.mark, ENVIRONMENTS.get(page, "main")))


def follow(turns, environment):
    """One shell command, with what is typed at its prompt."""
    command = turns[0].typed
    options = {"encoding": "utf-8", "timeout": 240, "dimensions": (200, 160), "echo": False}
    with pexpect.spawn("bash", ["-c", command], env=environment, **options) as child:
        child.delaybeforesend = None
        for turn in turns:
            if turn is not turns[0]:
                child.sendline(turn.typed)
            has_ended = child.expect_exact([PROMPT, pexpect.EOF])
            assert_shows(child.before, turn.listed)
            assert turn is turns[-1] or not has_ended, f"it ended at `{turn.typed}`"
            if turn is not turns[0] and not has_ended:
                assert_no_hidden_error(child.before, turn.listed)
        if not has_ended:
            child.sendline("quit")
            child.expect(pexpect.EOF)
    statuses = (0, 1) if command.startswith("torchrun") else (0, 3)  # 3 is a finding
    assert child.exitstatus in statuses or " failed" in turn.listed, f"{command}\n{child.before}"


def assert_no_hidden_error(shown, listed):
    for line in lines_of(shown):
        assert not line.startswith("tensorstep: ") or "tensorstep: " in listed, line


@pytest.mark.parametrize("page", list(marked_pages()))
def test_a_page_shows_what_happens(page, tmp_path, monkeypatch):
    examples = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path if page == "README.md" else examples)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "TERM": "dumb", "COLUMNS": "160", "LINES": "200"}
    code, unused = "", None
    for block in blocks_to_run(page):
        if block.file:
            block.save(Path.cwd())
            unused = block.file
        elif block.language == "python":
            code += block.text
        else:
            assert block.language == "console", f"no test runs this block:\n{block.text}"
            for turns in sessions_in(block.text):
                follow(turns, environment)
            unused = None
    assert not unused, f"no command follows {unused}"
    if code:  # as one program, since a framework is slow to import
        Path("page.py").write_text(code)
        subprocess.run([sys.executable, "page.py"], check=True, timeout=240)


@pytest.mark.main
@pytest.mark.parametrize(("page", "language"), CLAIMED)
def test_a_claim_names_blocks_and_the_test_that_reads_them(page, language):
    file, name = CLAIMED[page, language].split("::")
    source = (ROOT / "tests" / file).read_text()
    assert blocks_of(page, language) and f"def {name}(" in source and Path(page).name in source


@pytest.mark.main
@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", (ROOT / page).read_text())
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in (re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings)
