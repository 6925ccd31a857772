"""What a screen is made of. A Document says what to show; a frontend decides how."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

# Control and text-direction characters are shown as escapes, so users' text stays text.
_UNSAFE = [*range(0x20), *range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A)]
_UNSAFE += [0x061C, 0x200E, 0x200F]
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in [*_UNSAFE, *range(0xD800, 0xE000)]}
_WIDTH_SAMPLE = 2000  # rows that set a table's column widths
_DEEPEST_INDENT = 16  # levels; deeper rows of a tree are told apart by their numbers

T = TypeVar("T")


class Style(StrEnum):
    PLAIN = ""
    ALARM = "alarm"
    STRONG = "strong"
    FAINT = "faint"
    NAME = "name"
    MARK = "mark"
    COLD = "cold"  # the two inks of pictures
    WARM = "warm"


class Span(NamedTuple):
    """A piece of a line. `link` is a command that shows more about it."""

    text: str
    style: Style = Style.PLAIN
    link: str | None = None


Line: TypeAlias = str | Span | list[str | Span]


class Block(Protocol):
    def lines(self) -> Iterator[Line]:
        """The block laid out in characters, for frontends that have no better way to show it."""


class Lazy(Sequence[T]):
    """`function` of each item, computed when it is asked for."""

    def __init__(self, function: Callable[[Any], T], items: Sequence[Any]) -> None:
        self._function = function
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        item = self._items[index]
        return Lazy(self._function, item) if isinstance(index, slice) else self._function(item)

    def __iter__(self) -> Iterator[T]:
        return map(self._function, self._items)


@dataclass(frozen=True)
class Text:
    """Lines, or one string of them."""

    rows: Sequence[Line]

    def __post_init__(self) -> None:
        if isinstance(self.rows, str):
            object.__setattr__(self, "rows", self.rows.removesuffix("\n").split("\n"))

    def lines(self) -> Iterator[Line]:
        return iter(self.rows)


@dataclass(frozen=True)
class Table:
    """`rows` may be lazy. `right` holds the headers of the columns that are aligned right.

    Give `widths` where rows are costly: without them, a sample of the rows is measured.
    """

    headers: Sequence[str]
    rows: Sequence[Sequence[str | Span]]
    right: Sequence[str] = ()
    widths: Sequence[int] | None = None

    def lines(self) -> Iterator[Line]:
        widths = self.column_widths()
        yield self.line([Span(header, Style.STRONG) for header in self.headers], widths)
        for row in self.rows:
            yield self.line(row, widths)

    def column_widths(self) -> list[int]:
        sample = range(0, len(self.rows), len(self.rows) // _WIDTH_SAMPLE + 1)
        measured = ([len(plain_text(cell)) for cell in self.rows[index]] for index in sample)
        rows = [self.widths] if self.widths else measured
        return [max(column) for column in zip(map(len, self.headers), *rows, strict=True)]

    def line(self, row: Sequence[str | Span], widths: Sequence[int]) -> Line:
        line: list[str | Span] = []
        gap = 0
        for header, cell, width in zip(self.headers, row, widths, strict=True):
            length = len(plain_text(cell))
            padding = max(width - length, 0)
            before = padding if header in self.right else 0
            if length:
                line += (" " * (gap + before), cell)
                gap = padding - before + 2
            else:
                gap += width + 2
        return line


@dataclass(frozen=True)
class Tree:
    """Rows, each with its depth, in reading order. `rows` starts a lazy walk over them."""

    rows: Callable[[], Iterable[tuple[int, list[str | Span]]]]

    def lines(self) -> Iterator[Line]:
        for depth, row in self.rows():
            indent = "  " * min(depth - 1, _DEEPEST_INDENT)
            yield [Span(f"{indent}({depth}) ", Style.FAINT), *row] if depth else row


@dataclass(frozen=True)
class Source:
    """Numbered lines of a file; `marked` is the one that matters."""

    file: str
    rows: Sequence[tuple[int, str]]
    marked: int | None = None

    def lines(self) -> Iterator[Line]:
        for number, text in self.rows:
            marked = number == self.marked
            gutter = f"{'>' if marked and len(self.rows) > 1 else ' '}{number:5} | "
            code = Span(text.expandtabs(4), Style.STRONG if marked else Style.PLAIN)
            yield [Span(gutter, Style.FAINT), code]


@dataclass(frozen=True)
class Document:
    """A screen. `alarm` is set where it reports a finding."""

    blocks: Sequence[Block] = ()
    title: str = ""
    alarm: bool = False

    @classmethod
    def of(cls, text: str) -> "Document":
        return cls([Text(text)] if text else [])

    def lines(self) -> Iterator[list[Span]]:
        """Every line, lazily, with nothing in it that a terminal would act on."""
        for block in self.blocks:
            for line in block.lines():
                yield spans_of(line)

    def texts(self) -> Iterator[str]:
        """The same lines without their styles."""
        return ("".join(span.text for span in line) for line in self.lines())

    def __str__(self) -> str:
        return "\n".join(self.texts())


def spans_of(line: Line) -> list[Span]:
    parts = line if isinstance(line, list) else [line]
    return [
        Span(printable(part)) if isinstance(part, str) else Span(printable(part[0]), *part[1:])
        for part in parts
    ]


def plain_text(cell: str | Span) -> str:
    return printable(cell if isinstance(cell, str) else cell.text)


def printable(text: str) -> str:
    return text if text.isprintable() else text.translate(_ESCAPES)
