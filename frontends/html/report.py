"""The report's sections. Each is the Document of a debugger command, within a share of the size."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tensorstep.core.document import Block, Document, Source, Table
from tensorstep.core.grammar import quote
from tensorstep.core.pictures import Plot
from tensorstep.core.progress import counting
from tensorstep.core.session import Session
from tensorstep.core.trace.trace import TraceTensor
from tensorstep.core.verdict import Verdict
from tensorstep.core.wording import counted
from tensorstep.frontends.html import choice
from tensorstep.frontends.html.inline import escaped
from tensorstep.frontends.html.markup import Markup
from tensorstep.frontends.html.page import SEARCH_FORM, Section, link_within_page, page_of
from tensorstep.frontends.html.portraits import command_on, name_of, picture_of

# Bytes for each section. With the page's frame and its notes they stay under 5 MB.
_ROOM = {
    "Verdict": 100_000,
    "Path": 50_000,
    "Values": 250_000,
    "Source": 700_000,
    "Scopes": 100_000,
    "Steps": 500_000,
    "Tensors": 2_800_000,
    "Run": 50_000,
}
_MOST_LINES = 300  # of one block
_MOST_TENSORS = 10_000
_FIRST_SHOWN = 50  # rows of the tensor table; the page's script reveals more
_MOST_OPERANDS = 3
_MOST_FILES = 30


class Report:
    def __init__(self, session: Session, name: str) -> None:
        self._session = session
        self._trace = trace = session.trace
        self._title = trace.info.get("program") or name or "A run"
        self._left_out = [*trace.warnings, *(trace.outcome.gaps if trace.outcome else ())]
        self._why = session.execute("why --all")
        self._verdict: Verdict | None = getattr(self._why.result, "verdict", None)
        place = self._verdict and self._verdict.culprit
        place = place or (trace.outcome and trace.outcome.match)
        self._involved = choice.involved(trace.at(place) if place else None)

    def page(self) -> str:
        writers = {
            "Verdict": self._findings,
            "Path": self._path,
            "Values": self._values,
            "Source": self._source,
            "Scopes": lambda markup: map(markup.document, self._documents("summary")),
            "Steps": self._steps,
            "Tensors": self._tensors,
            "Run": lambda markup: map(markup.document, self._documents("run_info")),
        }
        sections = []
        for title, write in counting(writers.items(), "sections", len(writers)):
            rows = _MOST_TENSORS if title == "Tensors" else _MOST_LINES
            markup = Markup(link_within_page, rows=rows, room=_ROOM[title])
            if body := "".join(write(markup)):
                sections.append(Section(title, body))
            if markup.is_cut:
                self._left_out.append(f'"{title}" is cut short where it says so')
        alarm = self._why.document.alarm or bool(self._involved)
        return page_of(self._title, sections, list(dict.fromkeys(self._left_out)), alarm=alarm)

    def _documents(self, line: str) -> list[Document]:
        """The command's Document; or none, and a note of why not."""
        response = self._session.execute(line)
        document = response.document
        if response.error:
            self._left_out.append(f"`{line}` failed: {response.error}")
        return [] if response.error else [document]

    def _findings(self, markup: Markup) -> Iterator[str]:
        yield markup.document(self._why.document)

    def _path(self, markup: Markup) -> Iterator[str]:
        if self._verdict and self._involved:
            yield from map(markup.document, self._documents("path"))

    def _values(self, markup: Markup) -> Iterator[str]:
        if (more := len(self._involved) - 1 - _MOST_OPERANDS) > 0:
            self._left_out.append(f"the values of {counted(more, 'more operand')}")
        for tensor in self._involved[: 1 + _MOST_OPERANDS]:
            if not tensor.has_value:
                self._left_out.append(self._trace.why_no_value(tensor.row))
                continue
            picture = picture_of(self._session, tensor)
            for document in self._documents(command_on("pt", tensor)):
                heading, *elements = document.blocks
                yield markup.document(Document([heading, *picture]))
                numbers = markup.document(Document(elements))
                yield _folded("Elements", numbers) if picture else numbers

    def _source(self, markup: Markup) -> Iterator[str]:
        listed = self._session.execute("ls")
        if listed.error:
            self._left_out.append(f"the source: {listed.error}")
        verdict, culprit = self._verdict, self._involved[:1]
        frames = [*(tensor.site.frame for tensor in culprit), verdict and verdict.frame]
        marks = [(frame.file, frame.line) for frame in frames if frame]
        own = [file.path for file in getattr(listed.result, "files", ()) if file.user]
        paths = list(dict.fromkeys([*(path for path, _ in marks if path in own), *own]))
        if len(paths) > _MOST_FILES:
            self._left_out.append(counted(len(paths) - _MOST_FILES, "more source file"))
        for number, path in enumerate(paths[:_MOST_FILES]):
            for document in self._documents(f"ps -m 3 -- {quote(path)}"):
                blocks = [_marked(block, marks) for block in document.blocks[1:]]
                is_open = not number or path in dict(marks)
                yield _folded(path, markup.document(Document(blocks)), is_open=is_open)

    def _steps(self, markup: Markup) -> Iterator[str]:
        spread, total = choice.recurring(self._trace)
        tensors: dict[str, TraceTensor] = {name_of(t): t for t in [*self._involved[:3], *spread]}
        figures = []
        for name in tensors:
            document = self._session.execute(f"plot -- {quote(name)}").document
            if any(isinstance(block, Plot) and len(block.x) > 1 for block in document.blocks):
                figures.append(markup.document(document))
        if total > len(figures):
            self._left_out.append(
                f"plots of all but {len(figures)} of the {total:,} names that recur"
            )
        if figures:
            yield f'<div class="figures">{"".join(figures)}</div>'

    def _tensors(self, markup: Markup) -> Iterator[str]:
        blocks = [block for document in self._documents("lt") for block in document.blocks]
        if not (table := next((block for block in blocks if isinstance(block, Table)), None)):
            return
        listed = self._trace.tensors.rows
        wanted = choice.rows_by_interest(self._trace, self._involved, _MOST_TENSORS)
        places = np.searchsorted(listed, wanted).tolist()
        plain = Markup(lambda span: "", rows=0, room=0)  # links would double a row's size
        cells = markup.within_room(plain.cells(table, table.rows[place]) for place in places)
        rows = sorted(zip(places, cells, strict=False))
        held = f"All {counted(len(rows), 'tensor')}, in time order."
        if len(rows) < len(listed):
            held = f"{len(rows):,} of {len(listed):,} tensors: {choice.ORDER}."
            self._left_out.append(f"the rows of {counted(len(listed) - len(rows), 'tensor')}")
        tags = (
            f"<tr{' hidden' * (number >= _FIRST_SHOWN)}>{row}</tr>"
            for number, (_, row) in enumerate(rows)
        )
        yield f"<p>{held}</p>{SEARCH_FORM}{markup.table(table, tags)}"
        yield '<button id="more" hidden>Show more</button>'


def _marked(block: Any, marks: list[tuple[str, int]]) -> Block:
    lines = block.rows if isinstance(block, Source) else ()
    marked = next((number for number, _ in lines if (block.file, number) in marks), None)
    return replace(block, marked=marked) if marked else block


def _folded(title: str, body: str, *, is_open: bool = False) -> str:
    return f"<details{' open' * is_open}><summary>{escaped(title)}</summary>{body}</details>"
