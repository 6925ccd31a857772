"""Documents as HTML of bounded size, for the notebook and the report."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice

from tensorstep.core.document import Block, Document, Line, Source, Span, Table, Text
from tensorstep.core.wording import counted
from tensorstep.frontends.html.drawings import drawing_of
from tensorstep.frontends.html.inline import Linker, escaped, line_html
from tensorstep.frontends.syntax import pieces_of

# The last two keep MathJax from reading the text between dollar signs as a formula.
CLASSES = "tensorstep tex2jax_ignore mathjax_ignore"

_LONGEST_COLOURED = 400  # characters of a source line


@dataclass(frozen=True)
class AnnotatedSource(Source):
    """`notes` stand beside the lines with those numbers."""

    notes: Mapping[int, Line] = field(default_factory=dict)
    highlighted: Collection[int] = ()


class Markup:
    """Shows at most `rows` of each block, and `room` bytes of all the Documents that it is given.

    It says so wherever it cuts, and sets `is_cut`.
    """

    def __init__(self, linker: Linker, *, rows: int, room: int, remedy: str = "") -> None:
        self.is_cut = False
        self._linker = linker
        self._rows = rows
        self._room = room
        self._remedy = remedy

    @contextmanager
    def linking(self, wanted: bool) -> Iterator[None]:
        """Within the block, links are plain text unless they are wanted."""
        linker = self._linker
        self._linker = linker if wanted else lambda span: ""
        try:
            yield
        finally:
            self._linker = linker

    def document(self, document: Document) -> str:
        parts = []
        for block in document.blocks:
            if self._room < 0:
                parts.append(self._cut("The rest is"))
                break
            parts.append(self._block(block))
        alarm = " ts-finding" * document.alarm
        return f'<div class="ts-document{alarm}">{"".join(parts)}</div>'

    def cells(self, table: Table, row: Sequence[str | Span], tag: str = "td") -> str:
        return "".join(
            f"<{tag}{' class=ts-right' * (header in table.right)}>"
            f"{line_html(cell, self._linker)}</{tag}>"
            for header, cell in zip(table.headers, row, strict=True)
        )

    def table(self, table: Table, rows: Iterable[str]) -> str:
        """The table's headers, over rows that are HTML already."""
        head = f"<thead><tr>{self.cells(table, table.headers, 'th')}</tr></thead>"
        return f'<div class="ts-wide"><table>{head}<tbody>{"".join(rows)}</tbody></table></div>'

    def within_room(self, pieces: Iterable[str]) -> Iterator[str]:
        for piece in islice(pieces, self._rows):
            self._room -= len(piece.encode()) + 100  # and for the tags around it
            if self._room < 0:
                return
            yield piece

    def _block(self, block: Block) -> str:
        if isinstance(block, Table):
            rows = (f"<tr>{self.cells(block, row)}</tr>" for row in block.rows)
            self._room -= len(self.table(block, ()).encode())
            shown = list(self.within_room(rows))
            return self.table(block, shown) + self._more(len(block.rows) - len(shown), "row")
        if isinstance(block, Source):
            shown = list(self.within_room(_source_lines(block, self._linker)))
            code = f'<pre class="ts-source ts-wide">{"".join(shown)}</pre>'
            return code + self._more(len(block.rows) - len(shown), "line")
        if (drawing := drawing_of(block, self._linker)) is not None:
            return next(self.within_room([drawing]), None) or self._cut("A picture is")
        return self._lines(block)

    def _lines(self, block: Block) -> str:
        taken = list(islice(block.lines(), self._rows + 1))
        shown = list(self.within_room(line_html(line, self._linker) + "\n" for line in taken))
        style = "ts-text" if isinstance(block, Text) else "ts-wide"
        # A parser drops the newline that follows <pre>, so a first line that is empty needs two.
        text = f'<pre class="{style}">\n{"".join(shown)}</pre>' if shown else ""
        return text + (self._cut("More lines are") if len(shown) < len(taken) else "")

    def _more(self, count: int, noun: str) -> str:
        subject = f"{counted(count, f'more {noun}')} {'is' if count == 1 else 'are'}"
        return self._cut(subject) if count else ""

    def _cut(self, subject: str) -> str:
        self.is_cut = True
        note = escaped(f"{subject} not shown. {self._remedy}".strip())
        self._room -= len(note) + 100
        return f'<pre class="ts-text ts-faint">{note}</pre>'


def _source_lines(source: Source, linker: Linker) -> Iterator[str]:
    notes, marked = {}, {source.marked}
    if isinstance(source, AnnotatedSource):
        notes, marked = dict(source.notes), {*source.highlighted}
    previous = None
    for number, text in source.rows:
        styles = " ts-marked" * (number in marked)
        styles += " ts-after-gap" * (previous not in (None, number - 1))
        code = f'<span class="ts-gutter">{number:5} </span>{_coloured(text.expandtabs(4))}'
        note = line_html(notes.get(number, ""), linker)
        margin = f'<span class="ts-note">{note}</span>' if note else "\n"
        yield f'<span class="ts-line{styles}">{code}{margin}</span>'
        previous = number


def _coloured(code: str) -> str:
    if len(code) > _LONGEST_COLOURED:
        return escaped(code)
    return "".join(
        f'<span class="ts-{kind}">{escaped(text)}</span>' if kind else escaped(text)
        for text, kind in pieces_of(code)
    )
