"""Python source in colour."""

from functools import lru_cache

from tensorstep.core.document import printable
from tensorstep.frontends.syntax import pieces_of
from tensorstep.frontends.tui.rows import Piece, Row


@lru_cache(maxsize=64)
def coloured(lines: tuple[str, ...]) -> list[Row]:
    """One row for each line. They are read together, since a string may span several."""
    text = "\n".join(printable(line.expandtabs(4)) for line in lines) + "\n"
    rows: list[list[Piece]] = [[]]
    for value, style in pieces_of(text):
        first, *others = value.split("\n")
        rows[-1].append((first, style, None))
        rows += [[(other, style, None)] for other in others]
    return list(rows[: len(lines)])
