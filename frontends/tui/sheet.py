"""A Document as rows of one width. Only those that are asked for are made."""

import threading
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from tensorstep.core.document import Block, Lazy, Source, Span, Style, Table, Text, spans_of
from tensorstep.core.elements import Elements
from tensorstep.core.errors import describe
from tensorstep.core.progress import counting
from tensorstep.frontends.tui.grid import Grid
from tensorstep.frontends.tui.rows import Row, wrapped

_REMEMBERED = 2000  # rows
_LEAST_PROSE = 16  # columns that a table's last cell needs to wrap in
_AHEAD = 200  # parts: a line of text, or a whole table


class Sheet:
    """`count` rows are known so far; a tree's length is learnt only by walking it."""

    def __init__(self, blocks: Sequence[Block], width: int) -> None:
        self.count = 0
        self.is_complete = False
        self.grids: list[tuple[int, Grid]] = []  # with the number of their first row
        self.headers: dict[int, range] = {}  # a table's first row, and the rows that it heads
        self._made: dict[int, Row] = {}
        self._blocks, self._width = blocks, width
        self._starts: list[int] = []
        self._parts: list[Sequence[Row]] = []
        self._pending: Iterator[Sequence[Row]] | None = None
        self._lock = threading.Lock()

    def has(self, number: int) -> bool:
        """Whether there is such a row. It lays out as much as it takes to know."""
        while number >= self.count and not self.is_complete:
            with self._lock:
                self._extend()
        return 0 <= number < self.count

    def look_ahead(self) -> None:
        """Lay out enough to know the length of most Documents."""
        while len(self._parts) < _AHEAD and self.has(self.count):
            pass

    def finish(self) -> None:
        for _ in counting(iter(lambda: self.has(self.count), False), "rows"):
            pass

    def numbers(self, start: int = 0) -> Iterator[int]:
        while self.has(start):
            yield start
            start += 1

    def row(self, number: int) -> Row:
        if (row := self._made.get(number)) is None:
            if len(self._made) >= _REMEMBERED:
                self._made.clear()
            row = self._made[number] = self._make(number)
        return row

    def _make(self, number: int) -> Row:
        part = bisect_right(self._starts, number) - 1
        try:
            return self._parts[part][number - self._starts[part]]
        except Exception as error:
            return _failure(error)

    def _extend(self) -> None:
        pending, self._pending = self._pending, None  # Ctrl-C kills a generator: it is then redone
        if pending is None:
            del self._starts[len(self._parts) :]
            self.count = sum(map(len, self._parts))
            pending = islice(self._all_parts(), len(self._parts), None)
        if (part := next(pending, None)) is None:
            self.is_complete = True
        else:
            self._starts.append(self.count)
            self._parts.append(part)
            self.count += len(part)
        self._pending = pending

    def _all_parts(self) -> Iterator[Sequence[Row]]:
        self.grids, at = [], 0
        for block in self._blocks:
            try:
                for part in self._parts_of(block, at):
                    yield part
                    at += len(part)
            except Exception as error:
                yield [_failure(error)]
                at += 1

    def _parts_of(self, block: Block, at: int) -> Iterator[Sequence[Row]]:
        if isinstance(block, Elements):
            block = replace(block, width=min(block.width, self._width))
        if isinstance(block, Table):
            header, body = _table(block, self._width)
            self.headers[at] = range(at + 1, at + 1 + len(body))
            yield from filter(len, ([header], body))
        elif isinstance(block, Elements) and has_grid(block) and not block.is_cut:
            self.grids.append((at, grid := Grid(block)))
            yield grid.rows
        elif isinstance(block, Source):
            yield _source(block)
        elif isinstance(block, Text):
            for line in block.lines():
                yield list(wrapped(spans_of(line), self._width))
        else:
            for line in block.lines():
                yield [spans_of(line)]


def has_grid(elements: Elements) -> bool:
    return bool(elements.array.ndim and elements.array.size)


def _table(table: Table, width: int) -> tuple[Row, Sequence[Row]]:
    """Its header and its body. In a short one, text in the last column wraps."""
    widths = table.column_widths()
    header = spans_of(table.line([Span(text, Style.STRONG) for text in table.headers], widths))
    body: Sequence[Row] = Lazy(lambda row: spans_of(table.line(row, widths)), table.rows)
    indent = sum(widths[:-1]) + 2 * len(widths[:-1])
    is_short = isinstance(table.rows, list) and len(body) <= _AHEAD
    if is_short and table.headers[-1] not in table.right and width - indent >= _LEAST_PROSE:
        body = [part for row in body for part in wrapped(row, width, indent)]
    return header, body


def _source(source: Source) -> list[Row]:
    from tensorstep.frontends.tui.syntax import coloured

    rows: list[Row] = []
    codes = coloured(tuple(text for _, text in source.rows))
    for line, code in zip(source.lines(), codes, strict=True):
        gutter, plain = spans_of(line)
        rows.append([gutter, *((text, f"{plain.style},{style}", None) for text, style, _ in code)])
    return rows


def _failure(error: Exception) -> Row:
    return spans_of(Span(describe(error), Style.ALARM))
