"""Prints Documents as lines, in colour where that is wanted, and shows progress."""

import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TextIO

from tensorstep.core.document import Document, Span, Style
from tensorstep.core.progress import Progress

_CODES = {
    Style.ALARM: "1;31",
    Style.STRONG: "1",
    Style.FAINT: "2",
    Style.NAME: "36",
    Style.MARK: "7",
    Style.COLD: "36",
    Style.WARM: "35",
}


def print_document(document: Document, stream: TextIO) -> None:
    print_lines(document.lines(), stream)


def print_lines(lines: Iterable[list[Span]], stream: TextIO) -> None:
    """Print lines that `Document.lines` gave."""
    colour, encoding = wants_colour(stream), stream.encoding or "utf-8"
    for line in lines:
        text = "".join(
            f"\x1b[{_CODES[span.style]}m{span.text}\x1b[0m" if colour and span.style else span.text
            for span in line
        )
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")
    stream.flush()


@contextmanager
def showing_progress(label: str) -> Iterator[None]:
    """If the block takes long, a line on stderr says so until it ends. Only a terminal gets it."""
    stream = sys.stderr
    if not is_screen(stream):
        yield
        return
    progress, ended = Progress(label), threading.Event()

    def draw() -> None:
        line = ""
        while not ended.wait(0.1):
            if line := progress.line((os.get_terminal_size(stream.fileno()).columns or 80) - 1):
                # Without wrapping, and back to the margin, so that other output overwrites it.
                print(f"\r\x1b[?7l{line}\x1b[K\x1b[?7h\r", end="", file=stream, flush=True)
        if line:
            print("\r\x1b[K", end="", file=stream, flush=True)

    painter = threading.Thread(target=draw, name="tensorstep progress", daemon=True)
    painter.start()
    try:
        yield
    finally:
        ended.set()
        painter.join()


def is_screen(stream: TextIO | None) -> bool:
    """Whether it is a terminal that can move its cursor."""
    is_terminal = stream is not None and not stream.closed and stream.isatty()
    return is_terminal and os.environ.get("TERM") not in ("dumb", "unknown")


def wants_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR"):
        return True
    return is_screen(stream)
