"""`tensorstep open` takes the options of tfdbg's offline analyzer."""

import sys

import pexpect
import pytest

from tensorstep.frontends.cli import main


@pytest.mark.parametrize(
    "line",
    [
        "--dump_dir PATH",
        "--dump_dir=PATH --ui_type=readline --validate_graph=false --log_usage False",
        "--dump_dir PATH --validate_graph",
        "--validate_graph PATH",
    ],
)
def test_the_dump_opens(dumps, capsys, line):
    words = [word.replace("PATH", str(dumps["tf222_summary"])) for word in line.split()]
    assert main(["open", *words, "-c", "lt"]) == 0
    assert capsys.readouterr().out.startswith("4 tensors")


@pytest.mark.parametrize("words", [[], ["a", "--dump_dir", "b"], ["--validate_graph", "true"]])
def test_one_path_is_needed(capsys, words):
    assert main(["open", *words]) == 2
    assert "Give one path" in capsys.readouterr().err


@pytest.mark.parametrize(("ui_type", "full_screen"), [("readline", False), ("curses", True)])
def test_a_terminal_starts_on_lt(dumps, monkeypatch, ui_type, full_screen):
    monkeypatch.setenv("TERM", "xterm")
    options = ["--dump_dir", str(dumps["tf222_summary"]), "--ui_type", ui_type]
    child = pexpect.spawn(sys.executable, ["-m", "tensorstep", "open", *options], encoding="utf-8")
    try:
        child.expect("root:0")
        assert ("\x1b[?1049h" in child.before) == full_screen
    finally:
        child.close()
