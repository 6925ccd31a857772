"""A file of `ps` as one block, with what each line made in its margin."""

from collections.abc import Mapping
from typing import Any

from tensorstep.core.document import Line, Span, Style
from tensorstep.core.spans import node_span
from tensorstep.frontends.html.markup import AnnotatedSource

MOST_LINES = 1000
_MOST_NAMES = 3


def annotated(printed: Any, marks: Mapping[int, str]) -> AnnotatedSource:
    """Of a long file it keeps the lines nearest to the marks, or else those that made ops."""

    def distance(line: Any) -> int:
        return min((abs(line.number - mark) for mark in marks), default=not line.made)

    lines = sorted(sorted(printed.lines, key=distance)[:MOST_LINES], key=lambda line: line.number)
    rows = [
        (line.number, "# not in the trace" if line.text is None else line.text) for line in lines
    ]
    notes = {line.number: _note(line.made, marks.get(line.number)) for line in lines}
    return AnnotatedSource(printed.path, rows, notes=notes, highlighted=set(marks))


def _note(made: list[str], mark: str | None) -> Line:
    note: list[str | Span] = [Span(f"{mark}  ", Style.ALARM)] if mark else []
    note += [part for name in made[:_MOST_NAMES] for part in (node_span(name), "  ")]
    if len(made) > _MOST_NAMES:
        note.append(Span(f"+{len(made) - _MOST_NAMES:,} more", Style.FAINT))
    return note
