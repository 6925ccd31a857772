"""The report's sections. Each is the Document of a debugger command, within a share of the size."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from tensorstep.core.document import Document, Span, Style, Text
from tensorstep.core.grammar import quote
from tensorstep.core.pictures import Plot
from tensorstep.core.progress import counting
from tensorstep.core.session import Response, Session
from tensorstep.core.trace.trace import TraceTensor
from tensorstep.core.verdict import Verdict
from tensorstep.core.wording import counted
from tensorstep.frontends.html import choice
from tensorstep.frontends.html.annotating import MOST_LINES, annotated
from tensorstep.frontends.html.inline import escaped
from tensorstep.frontends.html.markup import Markup
from tensorstep.frontends.html.page import SEARCH_FORM, Section, link_within_page, page_of
from tensorstep.frontends.html.portraits import (
    command_on,
    name_of,
    picture_of,
    printing,
    table_in,
    without_elements,
    without_headline,
)

# Bytes for each section. With the page's frame and its notes they stay under 5 MB.
_ROOM = {
    "Comparison": 100_000,
    "Parting": 150_000,
    "Verdict": 100_000,
    "Path": 50_000,
    "Values": 250_000,
    "Source": 700_000,
    "Scopes": 100_000,
    "Steps": 500_000,
    "Tensors": 2_600_000,
    "Run": 50_000,
}
_MOST_TENSORS = 10_000
_FIRST_SHOWN = 30  # rows of the tensor table; the page's script reveals more
_MOST_OPERANDS = 3
_MOST_FILES = 30


class Report:
    def __init__(self, session: Session, name: str) -> None:
        self._session = session
        self._trace = trace = session.trace
        self._title = trace.info.get("program") or name or "A run"
        self._left_out: list[str] = []
        self._why = session.execute("why --all")
        if not getattr(self._why.result, "absorbed", None):
            self._why = session.execute("why")
        self._verdict: Verdict | None = getattr(self._why.result, "verdict", None)
        outcome = trace.outcome
        failed = outcome.failure.place if outcome and outcome.failure else None
        culprit = self._verdict.culprit if self._verdict else None
        self._place = place = culprit or (outcome.match if outcome else None) or failed
        self._involved = choice.involved(trace.at(place) if place else None)
        self._sides = {"": session}  # by what their parts of a section are headed with
        self._parted: list[TraceTensor] = []
        if pairing := session.pairing:
            other = Session(session.registry, pairing.b, script=())
            self._sides = {f"A, {pairing.labels[0]}": session, f"B, {pairing.labels[1]}": other}
            self._title = " against ".join(pairing.labels)
            self._parted = choice.involved(pairing.parting_in(trace))

    def page(self) -> str:
        writers: dict[str, Callable[[Markup], Iterator[str]]] = {
            "Comparison": self._comparison,
            "Parting": self._parting,
            "Verdict": self._findings,
            "Path": self._path,
            "Values": self._values,
            "Source": self._source,
            "Scopes": partial(self._of_each, "summary"),
            "Steps": self._steps,
            "Tensors": self._tensors,
            "Run": partial(self._of_each, "run_info"),
        }
        sections = []
        for title, write in counting(writers.items(), "sections", len(writers)):
            rows = _MOST_TENSORS if title == "Tensors" else MOST_LINES
            markup = Markup(link_within_page, rows=rows, room=_ROOM[title])
            if body := "".join(write(markup)):
                sections.append(Section(title, body))
            if markup.is_cut:
                self._left_out.append(f'"{title}" is cut short where it says so')
        alarm = self._why.document.alarm or self._place is not None or bool(self._parted)
        notes = self._left_out
        for side, session in self._sides.items():
            gaps = outcome.gaps if (outcome := session.trace.outcome) else []
            notes += (f"{side}: " * bool(side) + note for note in session.trace.warnings + gaps)
        return page_of(self._title, sections, list(dict.fromkeys(notes)), alarm=alarm)

    def _response(self, line: str, session: Session | None = None) -> Response:
        if (response := (session or self._session).execute(line)).error:
            self._left_out.append(f"`{line}` failed: {response.error}")
        return response

    def _documents(self, line: str, session: Session | None = None) -> list[Document]:
        response = self._response(line, session)
        return [] if response.error else [response.document]

    def _screens(self, line: str, markup: Markup) -> Iterator[str]:
        for document in self._documents(line):
            yield markup.document(without_headline(document, self._verdict))

    def _each_side(self, markup: Markup) -> Iterator[tuple[str, Session]]:
        """Each trace's heading and session. Links lead only into the first one's sections."""
        for side, session in self._sides.items():
            with markup.linking(session is self._session):
                yield side and f"<h3>{escaped(side)}</h3>", session

    def _of_each(self, line: str, markup: Markup) -> Iterator[str]:
        for heading, session in self._each_side(markup):
            for document in self._documents(line, session):
                yield heading + markup.document(without_headline(document, self._verdict))

    def _comparison(self, markup: Markup) -> Iterator[str]:
        if comparison := self._session.comparison:
            yield markup.document(self._session.render(comparison.result))

    def _parting(self, markup: Markup) -> Iterator[str]:
        cards = []
        for number, tensor in enumerate(self._parted[: 1 + _MOST_OPERANDS]):
            for document in self._documents(command_on(printing(tensor), tensor)):
                heading = f"<h3>{'An operand' if number else 'The output'}</h3>"
                cards.append(heading + markup.document(without_elements(document)))
        yield _grid(cards)

    def _findings(self, markup: Markup) -> Iterator[str]:
        for heading, session in self._each_side(markup):
            why = self._why if session is self._session else session.execute("why")
            yield heading + markup.document(why.document)
            if (outcome := session.trace.outcome) and (place := outcome.match):
                passed = f"{place.tensor} passed the run's filter at step {place.step}."
                yield markup.document(Document([Text([Span(passed, Style.ALARM)])], alarm=True))

    def _path(self, markup: Markup) -> Iterator[str]:
        if self._verdict and self._involved:
            yield from self._screens("path", markup)

    def _values(self, markup: Markup) -> Iterator[str]:
        if (more := len(self._involved) - 1 - _MOST_OPERANDS) > 0:
            self._left_out.append(f"the values of {counted(more, 'more operand')}")
        cards = []
        for number, tensor in enumerate(self._involved[: 1 + _MOST_OPERANDS]):
            if not tensor.has_value:
                self._left_out.append(self._trace.why_no_value(tensor.row))
                continue
            picture = picture_of(self._session, tensor)
            for document in self._documents(command_on("pt", tensor)):
                heading, *elements = document.blocks
                card = f"<h3>{'An operand' if number else 'The output'}</h3>"
                card += markup.document(Document([heading, *picture]))
                numbers = markup.document(Document(elements))
                cards.append(card + (_folded("Elements", numbers) if picture else numbers))
        yield _grid(cards)

    def _source(self, markup: Markup) -> Iterator[str]:
        for heading, session in self._each_side(markup):
            files = "".join(self._files(session, markup))
            yield files and heading + files

    def _files(self, session: Session, markup: Markup) -> Iterator[str]:
        listed = session.execute("ls")
        if listed.error:
            self._left_out.append(f"the source: {listed.error}")
        marks = self._marks(session)
        own = [file.path for file in getattr(listed.result, "files", ()) if file.user]
        paths = list(dict.fromkeys([*(path for path in marks if path in own), *own]))
        if len(paths) > _MOST_FILES:
            self._left_out.append(counted(len(paths) - _MOST_FILES, "more source file"))
        for number, path in enumerate(paths[:_MOST_FILES]):
            if printed := self._response(f"ps -- {quote(path)}", session).result:
                block = annotated(printed, marks.get(path, {}))
                if more := len(getattr(printed, "lines", ())) - len(block.rows):
                    self._left_out.append(f"{counted(more, 'line')} of {path}")
                if block.rows and block.rows[-1][0] > len(block.rows) + more:
                    self._left_out.append("source lines that made no op; --embed-source keeps them")
                is_open = not number or path in marks
                yield _folded(path, markup.document(Document([block])), is_open=is_open)

    def _marks(self, session: Session) -> dict[str, dict[int, str]]:
        """A word for the lines of the finding, by file."""
        marks: dict[str, dict[int, str]] = {}
        if (pairing := self._session.pairing) and self._parted:
            tensor = (
                self._parted[0] if session is self._session else pairing.partner(self._parted[0])
            )
            if tensor and (frame := tensor.site.frame):
                marks[frame.file] = {frame.line: "the runs part"}
        if session is not self._session:
            return marks
        if (place := self._place) and place.file and place.line:
            marks.setdefault(place.file, {})[place.line] = "culprit" if self._verdict else "finding"
        if self._verdict and (frame := self._verdict.frame):
            marks.setdefault(frame.file, {}).setdefault(frame.line, "harm")
        return marks

    def _steps(self, markup: Markup) -> Iterator[str]:
        spread, total = choice.recurring(self._trace)
        operands = self._involved[1 : 1 + _MOST_OPERANDS]
        tensors = {name_of(t): t for t in [*self._involved[:1], *spread[:1], *operands, *spread]}
        cards = []
        for name, tensor in tensors.items():
            # Magnitudes can have a log scale, on which a divergence shows its beginning.
            is_plain = name in map(name_of, operands) or math.prod(tensor.shape or ()) == 1
            figures = "" if is_plain else "-s abs_max -s std"
            document = self._session.execute(f"plot {figures} -- {quote(name)}").document
            if any(isinstance(block, Plot) and len(block.x) > 1 for block in document.blocks):
                cards.append(markup.document(document))
        if total > len(cards):
            self._left_out.append(
                f"the plots of {total - len(cards):,} of {total:,} recurring names"
            )
        yield _grid(cards)

    def _tensors(self, markup: Markup) -> Iterator[str]:
        if not (table := table_in(self._response("lt").document)):
            return
        listed = self._trace.tensors.rows
        wanted = choice.rows_by_interest(self._trace, self._involved + self._parted, _MOST_TENSORS)
        places = np.searchsorted(listed, wanted).tolist()
        plain = Markup(lambda span: "", rows=0, room=0)  # links would double a row's size
        cells = markup.within_room(plain.cells(table, table.rows[place]) for place in places)
        rows = sorted(zip(places, cells, strict=False), reverse=True)
        held = f"All {counted(len(rows), 'tensor')}, the latest first."
        if len(rows) < len(listed):
            held = f"{len(rows):,} of {len(listed):,} tensors, the latest first. {choice.ORDER}"
            self._left_out.append(f"the rows of {counted(len(listed) - len(rows), 'tensor')}")
        tags = (
            f"<tr{' hidden' * (number >= _FIRST_SHOWN)}>{row}</tr>"
            for number, (_, row) in enumerate(rows)
        )
        yield f"<p>{held}</p>{SEARCH_FORM}{markup.table(table, tags)}"
        yield '<button id="more" hidden>Show more</button>'


def _grid(cards: list[str]) -> str:
    cells = "".join(f"<div>{card}</div>" for card in cards)
    return cells and f'<div class="cards">{cells}</div>'


def _folded(title: str, body: str, *, is_open: bool = False) -> str:
    return f"<details{' open' * is_open}><summary>{escaped(title)}</summary>{body}</details>"
