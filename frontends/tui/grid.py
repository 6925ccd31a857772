"""Every element of an array, with any row of the screen reached at once."""

import math
import re
from dataclasses import replace

import numpy as np

from tensorstep.core.document import Lazy, Style, spans_of
from tensorstep.core.elements import Elements
from tensorstep.core.errors import TensorstepError
from tensorstep.core.wording import format_index
from tensorstep.frontends.tui.rows import Piece, Row, text_of


class Grid:
    """It takes its measures from the block's first line, and lays out the others alike."""

    def __init__(self, elements: Elements) -> None:
        self._elements = replace(elements, whole=True)
        gutter, *cells = spans_of(next(self._elements.lines()))
        *self._outer, length = elements.array.shape
        self._gutter, self._column = len(gutter.text), len(text_of(cells[:2]))
        if self._gutter + self._column > elements.width:  # aligning would push all out of sight
            self._column = 0
        self._across = len(cells) // 2
        self._rows_each = -(-length // self._across)

    @property
    def rows(self) -> Lazy[Row]:
        return Lazy(self._row, range(math.prod(self._outer) * self._rows_each))

    def locate(self, index: tuple[int, ...]) -> tuple[int, int, int]:
        """The row of an element, and where it starts and ends there."""
        outer = int(np.ravel_multi_index(index[:-1], self._outer)) if self._outer else 0
        part, column = divmod(index[-1], self._across)
        number = outer * self._rows_each + part
        *before, (cell, _, _) = self.rows[number][: 2 * column + 3]
        start = len(text_of(before))
        return number, start, start + len(cell)

    def _row(self, number: int) -> Row:
        outer, part = divmod(number, self._rows_each)
        index, start = tuple(map(int, np.unravel_index(outer, self._outer))), part * self._across
        run = self._elements.array[index][start : start + self._across]
        line = spans_of(next(replace(self._elements, array=run, width=1 << 30).lines()))
        row: list[Piece] = [(format_index((*index, start)).ljust(self._gutter), Style.FAINT, None)]
        for cell in line[2::2]:
            row += (
                (" " * max(self._column - len(cell.text), 1 if self._column else 2), "", None),
                cell,
            )
        return row


def read_index(text: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    """`3,4`, `[3, 4]` or `-1`. Axes that are left out count as 0."""
    words = re.split(r"[\s,]+", text.strip("[](), "))
    if not all(re.fullmatch(r"-?\d{1,18}", word) for word in words):
        raise TensorstepError("@ takes an element's index, as in @3,4")
    index = [*map(int, words), *[0] * (len(shape) - len(words))]
    if len(index) > len(shape) or any(not -n <= i < n for i, n in zip(index, shape, strict=True)):
        raise TensorstepError(f"{format_index(words)} is outside the shape {format_index(shape)}")
    return tuple(i % n for i, n in zip(index, shape, strict=True))
