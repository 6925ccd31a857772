"""Reads the manual's fenced blocks, and holds its transcripts against what is really shown."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PROMPT = "tensorstep> "
GAP = "..."

_BLOCK = re.compile(
    r"^(?:`(?P<file>[\w/.]+)`:\n\n)?(?P<fence> *(?:```|~~~))(?P<language>[^\n]*)\n"
    r"(?P<text>.*?)^(?P=fence)$",
    re.MULTILINE | re.DOTALL,
)
_ESCAPES = re.compile(r"\x1b\[[\d;?]*[a-zA-Z]")


class Block(NamedTuple):
    """`file` is given by a line such as "`demo.py`:" above the block."""

    language: str
    text: str
    file: str | None

    def save(self, folder):
        (folder / self.file).parent.mkdir(parents=True, exist_ok=True)
        (folder / self.file).write_text(self.text)


class Turn(NamedTuple):
    """A line that is typed, and what the page lists below it."""

    typed: str
    listed: str


def blocks_in(text):
    return [Block(*found.group("language", "text", "file")) for found in _BLOCK.finditer(text)]


def blocks_of(page, language=None):
    blocks = blocks_in((ROOT / page).read_text())
    return [block for block in blocks if language in (None, block.language)]


def sessions_in(transcript):
    """The turns of each shell command: its own, and then those at the debugger's prompt."""
    before, *commands = re.split(r"^\$ ", transcript, flags=re.MULTILINE)
    assert commands and not before, f"a transcript begins with `$ `:\n{transcript}"
    return [
        [Turn(*turn.partition("\n")[::2]) for turn in re.split(f"(?m)^{PROMPT}", command)]
        for command in commands
    ]


def assert_shows(shown, listed):
    """Whole lines must agree, but for their spacing.

    `...` stands for any text within a line, and alone for any lines. What is shown before the first
    listed line, or after the last, does not count unless it is a traceback.
    """
    shown, at = "".join(f"{line}\n" for line in lines_of(shown)), 0
    for stretch in re.split(rf"(?m)^{re.escape(GAP)}$", "\n".join(lines_of(listed))):
        pattern = re.compile("".join(map(_pattern_of, lines_of(stretch))), re.MULTILINE)
        found = pattern.search(shown, at)
        assert found, f"listed:\n{stretch}\nshown:\n{shown}"
        at = found.end()
    assert "Traceback" in listed or "Traceback" not in shown, shown


def lines_of(text):
    lines = (" ".join(line.split()) for line in _ESCAPES.sub("", text).splitlines())
    return [line for line in lines if line]


def _pattern_of(line):
    return "^" + ".*".join(re.escape(part.strip()) for part in line.split(GAP)) + "\n"
