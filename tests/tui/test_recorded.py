"""The full-screen frontend on a trace file, through a real pseudo-terminal."""

import re
import signal
import subprocess
import sys
import termios

import pytest

PROGRAM = """\
import numpy as np

big = np.arange(1_000_000.0).reshape(1000, 1000) + 0.5
words = np.array(["\\x1b[31mred\\x1b]0;title\\x07", "<b>{bold}</b>", "漢字" * 60]).copy()
x = np.ones(3)
for step in range(300):
    x = np.sqrt(x + 1)  # \x1b[2J
print(x)
"""
RED = "d70000"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    (folder / "program.py").write_text(PROGRAM)
    command = "-m tensorstep run -o run.tstep --record values program.py".split()
    subprocess.run([sys.executable, *command], cwd=folder, check=True, capture_output=True)
    return folder / "run.tstep"


@pytest.fixture
def tui(terminal, recorded):
    return terminal("open", recorded).until("Tensor ")


def heading(tui):
    return tui.lines[1]


def rows_shown(tui):
    numbers = re.search(r"([\d,]+)-([\d,]+) of ([\d,]+)", heading(tui)).groups()
    return tuple(int(number.replace(",", "")) for number in numbers)


def prompt(tui):
    return tui.lines[-2].removeprefix("tensorstep>").strip()


def is_restored(tui):
    screen, flags = tui.screen, termios.tcgetattr(tui.child.child_fd)[3]
    is_cooked = flags & termios.ECHO and flags & termios.ICANON
    taken = screen.main or screen.cursor.hidden or any(map(screen.has_mode, (1000, 2004, 2026)))
    return is_cooked and not taken


def test_it_opens_on_the_tensors_and_scrolls(tui):
    assert "program.py" in tui.lines[0]
    assert tui.cell("tensorstep").bg != RED
    first, last, total = rows_shown(tui)
    assert (first, last) == (1, 19)
    assert total > 600
    tui.press("PgDn").until(lambda: rows_shown(tui)[0] == 18)
    assert "Tensor" in tui.lines[2], "the header stays"
    tui.press("End").until(lambda: rows_shown(tui)[1] == total)
    assert re.search(r"299 .*sqrt:0", tui.lines[20])
    tui.mouse(64, 5, 5).until(lambda: rows_shown(tui)[1] == total - 3)
    tui.press("Home").until(lambda: rows_shown(tui)[0] == 1)
    tui.mouse(0, 79, 20).until(lambda: rows_shown(tui)[1] == total)


def test_links_by_mouse_and_key_and_back(tui):
    tui.mouse(0, *tui.find("sqrt:0")).until("pt -n 0 sqrt:0").until("1.414")
    tui.press("Tab", "Tab").until("Enter ps -b 7 program.py")
    tui.press("Enter").until("x = np.sqrt(x + 1)")
    tui.press("Left").until("1.414").press("Left").until(lambda: " lt " in heading(tui))
    tui.press("Left").until("the first screen")
    tui.mouse(0, *tui.find("▶")).until("1.414")
    tui.enter("version").until("NumPy").press("Right").until("the last screen")


def test_a_click_beside_a_link_does_nothing(tui):
    tui.enter("pt -n 0 sqrt").until("1.414")
    tui.mouse(0, 78, tui.find("program.py:7")[1]).mouse(0, 3, 15)
    tui.enter("nonsense").until("no command named")
    assert "pt -n 0 sqrt" in heading(tui)


def test_search(tui):
    tui.enter(r"/ 250 .*SQRT:0").until("nothing on this screen matches")
    tui.enter(r"/ 25[01] .*sqrt:0").until(lambda: rows_shown(tui)[0] > 400)
    tui.press("Enter").until(lambda: tui.cell(" 251 ", tui.find(" 251 ")[1] + 1).bg == "ff8700")
    tui.press("Enter").until("went on from the top")
    tui.enter("/(").until("bad regular expression")


def test_jumping_to_an_element_of_a_tensor_that_is_cut(tui):
    tui.enter("@1").until("@ needs a tensor")
    tui.enter("pt add:0").until("Only the edges")
    tui.enter("@765,-2").until("[765, 998] = 765998.5")
    assert tui.cell("765998.5").reverse
    assert tui.lines[tui.find("765998.5")[1]].startswith("[765, 99")
    tui.enter("@1000").until("outside the shape [1000, 1000]")
    tui.enter("@x").until("as in @3,4")


def test_completion(tui):
    for typed, completed in [
        ("list_t", "list_tensors"),
        ("lt --sco", "lt --scope"),
        ("lt -f has_inf_", "lt -f has_inf_or_nan"),
        ("pt sq", "pt sqrt:0"),
        ("hist qrt", "hist sqrt:0"),
        ("ev abs(`qrt", "ev abs(`sqrt:0`"),
    ]:
        tui.press("Ctrl-U", typed, "Tab").until(
            lambda completed=completed: prompt(tui) == completed
        )
    tui.press("Ctrl-U", "list_", "Tab").until("List tensors in time order")
    tui.press("Tab").until(lambda: prompt(tui) == "list_inputs")


@pytest.mark.parametrize("other", ["tui", "plain"])
def test_history_lasts_and_is_shared(terminal, recorded, other):
    first = terminal("open", recorded, "--ui", other).until("tensorstep>")
    first.enter("ev 6 * 7").until("42").enter("version").until("NumPy")
    assert first.press("Ctrl-D").ended() == 0
    tui = terminal("open", recorded).until("Tensor ")
    tui.press("Up").until(lambda: prompt(tui) == "version")
    tui.press("Ctrl-C").until(lambda: not prompt(tui))
    tui.press("e", "Up", "Enter").until(lambda: "ev 6 * 7" in heading(tui))
    tui.press("Ctrl-R", "rsi").until(lambda: prompt(tui) == "version")
    plain = terminal("open", recorded, "--ui", "plain").until("tensorstep>")
    plain.press("Up").until("tensorstep> ev 6 * 7")
    plain.press("Ctrl-U", "pt sq", "Tab").until("tensorstep> pt sqrt:0")


def test_help(tui):
    tui.enter("?").until("list_tensors").press("End").until("lists the keys")
    tui.press("F1").until("These are the keys")


def test_resizing(tui):
    assert "Std" not in tui.text
    tui.resize(40, 150).until("Std").until(lambda: rows_shown(tui)[1] == 35)
    for size in (3, 10), (1, 1), (7, 30):
        tui.resize(*size).press("PgDn", "Tab", "Esc").read(0.3)
    tui.resize(24, 80).until("Ctrl-D quit").press("Home").until(lambda: rows_shown(tui)[0] == 1)
    assert b"Traceback" not in tui.received
    assert tui.press("Ctrl-D").ended() == 0


def test_the_mouse_can_be_freed(tui):
    assert tui.screen.has_mode(1000)
    tui.press("F2").until(lambda: not tui.screen.has_mode(1000))
    tui.enter("mouse on").until(lambda: tui.screen.has_mode(1000))


def test_no_colour(terminal, recorded):
    tui = terminal("open", recorded, NO_COLOR="1").until("Tensor ")
    tui.enter("ps program.py").until("np.sqrt").enter("/sqrt").until("next match")
    codes = b";".join(re.findall(rb"\x1b\[([\d;]*)m", tui.received)).split(b";")
    assert {int(code or 0) for code in codes} <= {0, 1, 3, 4, 7}
    assert tui.cell("tensorstep").reverse


def test_text_stays_text(tui):
    tui.enter("ps program.py").until(r"# \x1b[2J")
    tui.enter("pt copy").until(r"\x1b[31mred\x1b]0;title\x07").until("<b>{bold}</b>")
    tui.enter(r"ev print('\x1b]0;printed\x07')").until(lambda: r"\x1b]0;printed" in tui.lines[2])
    assert tui.screen.title == ""


def test_a_wide_row_scrolls_sideways(tui):
    tui.enter("ev np.array(['a' * 100 + 'END'])").until("a…")
    tui.press("Shift-Right", "Shift-Right").until("aEND")


@pytest.mark.parametrize("ui", ["tui", "plain"])
def test_long_work_shows_progress_and_can_be_cancelled(terminal, recorded, ui):
    tui = terminal("open", recorded, "--ui", ui).until("tensorstep>")
    tui.enter("lt -f \"__import__('time').sleep(0.1) or value.any()\"")
    tui.until(lambda: re.search(r"\d+ of 6\d\d tensors .* Ctrl-C cancels", tui.text))
    tui.press("Ctrl-C").until("ancelled")
    assert "Ctrl-C cancels" not in tui.text
    tui.enter("ev 6 * 7").until(lambda: "42" in tui.lines)
    assert tui.press("Ctrl-D").ended() == 0


@pytest.mark.parametrize("way", ["Ctrl-D", "quit", "signal", "signal while busy"])
def test_every_way_out_restores_the_terminal(tui, way):
    assert not is_restored(tui)
    if way == "signal while busy":
        tui.enter("ev __import__('time').sleep(60)").until("Ctrl-C cancels")
    if way.startswith("signal"):
        tui.child.kill(signal.SIGTERM)
    else:
        tui.press(way, "Enter" * (way == "quit"))
    assert tui.ended() == (-signal.SIGTERM if way.startswith("signal") else 0)
    assert is_restored(tui)
    assert not tui.text.strip()


def test_suspending(terminal, recorded):
    shell = terminal(command=["bash", "--norc"], PS1="ready$ ", HISTFILE="").until("ready$")
    shell.enter(f"{sys.executable} -m tensorstep open {recorded}").until("Tensor ")
    shell.press("Ctrl-Z").until("Stopped")
    assert shell.screen.main is None
    shell.enter("fg").until("Tensor ").enter("ev 6 * 7").until(lambda: "42" in shell.lines)


def test_only_a_person_at_a_capable_terminal_gets_it(terminal, shell, recorded):
    piped = shell.tensorstep("open", recorded, "--ui", "tui", input="ev 6 * 7\n")
    assert (piped.status, piped.out, piped.err) == (0, "42\n", "")
    scripted = terminal("open", recorded, "--ui", "tui", "-c", "ev 6 * 7")
    assert scripted.ended() == 0
    assert scripted.received == b"42\r\n"
    dumb = terminal("open", recorded, TERM="dumb").until("tensorstep>")
    assert b"\x1b" not in dumb.received


def test_a_command_that_reads_takes_no_keys(tui):
    tui.enter("eval input()").until("EOFError").enter("eval 6000 + 7").until("6007")
