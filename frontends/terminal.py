"""Prints Documents as lines, in colour where that is wanted."""

import os
from typing import TextIO

from tensorstep.core.document import Document, Style

_CODES = {
    Style.ALARM: "1;31",
    Style.STRONG: "1",
    Style.FAINT: "2",
    Style.NAME: "36",
    Style.MARK: "7",
}


def print_document(document: Document, stream: TextIO) -> None:
    colour = _wants_colour(stream)
    for line in document.lines():
        text = "".join(
            f"\x1b[{_CODES[span.style]}m{span.text}\x1b[0m" if colour and span.style else span.text
            for span in line
        )
        encoding = stream.encoding or "utf-8"
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")
    stream.flush()


def _wants_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR"):
        return True
    return stream.isatty() and os.environ.get("TERM") != "dumb"
