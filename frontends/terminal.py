"""Prints Documents as lines, in colour where that is wanted."""

import os
from collections.abc import Iterable
from typing import TextIO

from tensorstep.core.document import Document, Span, Style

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
    colour, encoding = _wants_colour(stream), stream.encoding or "utf-8"
    for line in lines:
        text = "".join(
            f"\x1b[{_CODES[span.style]}m{span.text}\x1b[0m" if colour and span.style else span.text
            for span in line
        )
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")
    stream.flush()


def _wants_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR"):
        return True
    return stream.isatty() and os.environ.get("TERM") != "dumb"
