"""One screen of output, and the reader's place in it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import NamedTuple, cast

from tensorstep.core.document import Document, Line, Span, Style
from tensorstep.core.elements import Elements
from tensorstep.core.errors import TensorstepError
from tensorstep.core.progress import counting
from tensorstep.frontends.tui.grid import read_index
from tensorstep.frontends.tui.rows import Row, links_in, marked, text_of, width_of
from tensorstep.frontends.tui.sheet import Sheet, has_grid

_KEPT = 100  # rows of a page that outlast the pause, on either side of what was shown
_MOST_MARKED = 100  # matches in a row


class Spot(NamedTuple):
    """Some characters of a row: a link, a match or an element."""

    row: int
    start: int
    end: int
    link: str | None = None


class Page:
    """`result` is what the Document was made from, for making it again at another width."""

    def __init__(self, line: str, document: Document, width: int, result: object = None) -> None:
        self.line, self.result = line, result
        self.document, self.width = document, width
        self.sheet = Sheet(document.blocks, width)
        self.height = 20
        self.top = self.left = 0
        self.spot: Spot | None = None
        self.pattern: re.Pattern[str] | None = None
        self.is_past = False  # the program has moved on since

    def lay_out(self, document: Document, width: int) -> None:
        sheet = Sheet(document.blocks, width)
        if sheet.has(self.top + self.height) and sheet.grids and self.sheet.grids:
            self.top = self.top * len(sheet.grids[0][1].rows) // len(self.sheet.grids[0][1].rows)
        self.document, self.width, self.sheet, self.spot = document, width, sheet, None

    def visible(self) -> list[Row]:
        """The rows in view. A table keeps its header there, in place of the first."""
        self.sheet.look_ahead()
        self.scroll(0)
        numbers = list(islice(self.sheet.numbers(self.top), self.height))
        for header, body in list(self.sheet.headers.items()):
            if self.top in body:
                numbers[0] = header
        return [self._decorated(number) for number in numbers]

    def scroll(self, rows: int) -> None:
        top, sheet = max(self.top + rows, 0), self.sheet
        self.top = top if sheet.has(top + self.height) else max(sheet.count - self.height, 0)

    def pan(self, columns: int) -> None:
        widest = max((width_of(text_of(row)) for row in self.visible()), default=0)
        self.left = max(min(self.left + columns, widest - self.width), 0)

    def to_end(self) -> None:
        self.sheet.finish()
        self.scroll(self.sheet.count)

    def select(self, direction: int, *, by_row: bool = False) -> None:
        """Go to the next or previous link in view. Past the last, scroll on."""
        rows = range(max(self.top - 1, 0), self.top + self.height + 1)
        links = [
            Spot(number, *link)
            for number in rows
            if self.sheet.has(number)
            for link in links_in(self.sheet.row(number))
        ]
        if (spot := self.spot) is None or spot.row not in rows:
            links = [link for link in links if self._is_in_view(link.row)][::direction]
        elif by_row:
            links = [link for link in links if (link.row - spot.row) * direction > 0]
            links.sort(key=lambda link: (link.row * direction, abs(link.start - spot.start)))
        else:
            links = [x for x in links[::direction] if (x[:2] > spot[:2]) == (direction > 0)]
            links = [link for link in links if link[:2] != spot[:2]]
        if links:
            self._show(links[0])
        else:
            self.scroll(direction)

    def search(self, pattern: re.Pattern[str], direction: int) -> bool:
        """Go to the next row that matches. Returns whether it had to start from the other end."""
        sheet, spot = self.sheet, self.spot
        here = spot.row if spot and self._is_in_view(spot.row) else self.top - (direction > 0)
        if direction > 0:
            numbers = chain(sheet.numbers(here + 1), range(min(here + 1, sheet.count)))
        else:
            numbers = chain(range(here - 1, -1, -1), self._back_to(here))
        for number in counting(numbers, "rows", sheet.count if sheet.is_complete else None):
            if match := pattern.search(text_of(row := sheet.row(number))):
                start, end = match.span()
                link = next((c for a, b, c in links_in(row) if a < end and start < b), None)
                self.pattern = pattern
                self._show(Spot(number, start, end, link), centred=True)
                return (number - here) * direction <= 0
        self.pattern = None
        raise TensorstepError(f"nothing on this screen matches {pattern.pattern}")

    def jump(self, text: str) -> str:
        """Go to an element, showing all if only the edges were. Returns the element."""
        blocks = self.document.blocks
        shown = next((b for b in blocks if isinstance(b, Elements) and has_grid(b)), None)
        if shown is None:
            raise TensorstepError("@ needs a tensor's elements on the screen; `pt NAME` shows them")
        index = read_index(text, shown.array.shape)
        if shown.is_cut:
            blocks = [replace(shown, whole=True) if block is shown else block for block in blocks]
            self.result = None
            self.lay_out(replace(self.document, blocks=blocks), self.width)
        self.sheet.finish()
        first, grid = self.sheet.grids[0]
        row, start, end = grid.locate(index)
        self._show(Spot(first + row, start, end), centred=True)
        return f"{list(index)} = {text_of(grid.rows[row])[start:end]}"

    def freeze(self) -> None:
        """Keep some of its text and nothing else: the program will change the tensors, and needs
        their memory."""
        if self.is_past:
            return
        sheet, first = self.sheet, max(self.top - _KEPT, 0)
        end = self.top + self.height + _KEPT
        rows: list[Row] = [
            sheet.row(number) for number in islice(sheet.numbers(first), end - first)
        ]
        gap = [Span("... the rest was not kept when the program moved on", Style.FAINT)]
        kept = _Kept([*[gap] * (first > 0), *rows, *[gap] * sheet.has(end)])
        self.result, self.is_past, self.top = None, True, self.top - first + (first > 0)
        self.lay_out(replace(self.document, blocks=[kept]), self.width)

    def _back_to(self, number: int) -> Iterator[int]:
        self.sheet.finish()
        yield from range(self.sheet.count - 1, max(number, 0) - 1, -1)

    def _is_in_view(self, number: int) -> bool:
        return self.top + (self.top > 0) <= number < self.top + self.height

    def _show(self, spot: Spot, *, centred: bool = False) -> None:
        self.spot = spot
        if not self._is_in_view(spot.row):
            near = 1 if spot.row <= self.top else self.height - 1
            self.scroll(spot.row - (self.height // 3 if centred else near) - self.top)
        text = text_of(self.sheet.row(spot.row))
        start, end = width_of(text[: spot.start]), width_of(text[: spot.end])
        if start < self.left or end > self.left + self.width:
            self.left = max(min(start, end + 2 - self.width), 0)

    def _decorated(self, number: int) -> Row:
        row = self.sheet.row(number)
        matches = self.pattern.finditer(text_of(row)) if self.pattern else ()
        for match in islice(matches, _MOST_MARKED):
            row = marked(row, *match.span(), "match")
        if (spot := self.spot) and spot.row == number:
            row = marked(row, spot.start, spot.end, "spot")
        return row


@dataclass(frozen=True)
class _Kept:
    rows: list[Row]

    def lines(self) -> Iterator[Line]:
        return (
            [Span(text, cast(Style, style), link) for text, style, link in row] for row in self.rows
        )
