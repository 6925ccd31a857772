import os
import sys
import time

import pexpect
import pyte
import pytest

KEYS = {
    "Enter": "\r",
    "Tab": "\t",
    "Shift-Tab": "\x1b[Z",
    "Esc": "\x1b",
    "Up": "\x1b[A",
    "Down": "\x1b[B",
    "Right": "\x1b[C",
    "Left": "\x1b[D",
    "Shift-Right": "\x1b[1;2C",
    "Home": "\x1b[H",
    "End": "\x1b[F",
    "PgUp": "\x1b[5~",
    "PgDn": "\x1b[6~",
    "F1": "\x1bOP",
    "F2": "\x1bOQ",
    "F3": "\x1bOR",
    **{f"Ctrl-{letter}": chr(ord(letter) - 64) for letter in "CDORUZ"},
}
_ALTERNATE = 1049


class Screen(pyte.Screen):
    """With the alternate screen, which pyte lacks."""

    main = None

    def set_mode(self, *modes, **options):
        if _ALTERNATE in modes and self.main is None:
            self.main = dict(self.buffer), self.cursor.x, self.cursor.y
            self.buffer.clear()
        super().set_mode(*modes, **options)

    def reset_mode(self, *modes, **options):
        if _ALTERNATE in modes and self.main:
            (lines, self.cursor.x, self.cursor.y), self.main = self.main, None
            self.buffer.clear()
            self.buffer.update(lines)
        super().reset_mode(*modes, **options)

    def has_mode(self, private):
        return private << 5 in self.mode


class Terminal:
    """A process on a real pseudo-terminal, and what a person would see there."""

    def __init__(self, command, folder, size=(24, 80), **environment):
        inherited = {
            k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES", "NO_COLOR")
        }
        environment = inherited | {"TERM": "xterm-256color"} | environment
        self.screen, self.received = Screen(size[1], size[0]), b""
        self._stream = pyte.ByteStream(self.screen)
        self.child = pexpect.spawn(
            command[0], command[1:], cwd=folder, env=environment, dimensions=size
        )
        self.child.delaybeforesend = None

    @property
    def lines(self):
        return [line.rstrip() for line in self.screen.display]

    @property
    def text(self):
        return "\n".join(self.lines)

    def until(self, condition, seconds=90):
        """Wait for a condition, or for text, on a picture that is complete."""
        holds = (lambda: condition in self.text) if isinstance(condition, str) else condition
        deadline = time.monotonic() + seconds
        while True:
            while self.read(0.03):
                assert time.monotonic() < deadline, self.text
            if holds():
                return self
            assert time.monotonic() < deadline, f"no {condition!r} in:\n{self.text}"
            assert self.child.isalive() or self.read(0.1), f"it ended with:\n{self.text}"

    def read(self, seconds):
        try:
            data = self.child.read_nonblocking(1 << 16, seconds)
        except (pexpect.TIMEOUT, pexpect.EOF):
            return False
        self.received += data
        self._stream.feed(data)
        return True

    def press(self, *keys):
        self.child.send("".join(KEYS.get(key, key) for key in keys))
        return self

    def enter(self, line):
        return self.press(line, "Enter")

    def find(self, text, below=0):
        y = next(y for y, line in enumerate(self.lines) if y >= below and text in line)
        return self.lines[y].index(text), y

    def cell(self, text, below=0):
        x, y = self.find(text, below)
        return self.screen.buffer[y][x]

    def mouse(self, button, x, y):
        report = f"\x1b[<{button};{x + 1};{y + 1}"
        return self.press(f"{report}M" + f"{report}m" * (button == 0))

    def resize(self, rows, columns):
        self.screen.resize(rows, columns)
        self.child.setwinsize(rows, columns)
        return self

    def ended(self):
        """The exit status, or minus the signal."""
        self.until(lambda: not self.child.isalive())
        while self.read(0.01):
            pass
        return -self.child.signalstatus if self.child.signalstatus else self.child.exitstatus


@pytest.fixture
def terminal(tmp_path):
    started = []

    def start(*arguments, command=(sys.executable, "-m", "tensorstep"), **options):
        started.append(Terminal([*command, *map(str, arguments)], tmp_path, **options))
        return started[-1]

    yield start
    for one in started:
        one.child.close(force=True)
