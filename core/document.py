"""What a screen is made of. A Document says what to show; a frontend decides how."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Protocol, TypeAlias

# Control and text-direction characters are shown as escapes, so users' text stays text.
_UNSAFE = [*range(0x20), *range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A)]
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in [*_UNSAFE, *range(0xD800, 0xE000)]}
_WIDTH_SAMPLE = 2000  # rows that set a table's column widths


class Style(StrEnum):
    PLAIN = ""
    ALARM = "alarm"
    STRONG = "strong"
    FAINT = "faint"
    NAME = "name"
    MARK = "mark"


class Span(NamedTuple):
    """A piece of a line. `link` is a command that shows more about it."""

    text: str
    style: Style = Style.PLAIN
    link: str | None = None


Line: TypeAlias = str | Span | list[str | Span]


class Block(Protocol):
    def lines(self) -> Iterator[Line]:
        """The block laid out in characters, for frontends that have no better way to show it."""


@dataclass(frozen=True)
class Text:
    rows: Sequence[Line]

    def lines(self) -> Iterator[Line]:
        return iter(self.rows)


@dataclass(frozen=True)
class Table:
    """`rows` may be lazy. `right` holds the headers of the columns that are aligned right."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str | Span]]
    right: Sequence[str] = ()

    def lines(self) -> Iterator[Line]:
        widths = [len(header) for header in self.headers]
        for index in range(0, len(self.rows), len(self.rows) // _WIDTH_SAMPLE + 1):
            cells = (len(plain_text(cell)) for cell in self.rows[index])
            widths = [max(pair) for pair in zip(widths, cells, strict=True)]
        yield self._line([Span(header, Style.STRONG) for header in self.headers], widths)
        for row in self.rows:
            yield self._line(row, widths)

    def _line(self, row: Sequence[str | Span], widths: list[int]) -> Line:
        line: list[str | Span] = []
        for header, cell, width in zip(self.headers, row, widths, strict=True):
            padding = " " * (width - len(plain_text(cell)))
            line += [padding, cell, "  "] if header in self.right else [cell, padding, "  "]
        while line and not plain_text(line[-1]).strip():
            line.pop()
        return line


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
        return cls([Text(text.removesuffix("\n").split("\n"))] if text else [])

    def lines(self) -> Iterator[list[Span]]:
        """Every line, lazily, with nothing in it that a terminal would act on."""
        for block in self.blocks:
            for line in block.lines():
                yield spans_of(line)

    def __str__(self) -> str:
        return "\n".join("".join(span.text for span in line) for line in self.lines())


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
