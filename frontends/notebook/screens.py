"""Documents and figures as a cell's output."""

import sys
from base64 import b64encode
from collections.abc import Hashable
from itertools import islice
from uuid import uuid4

from IPython.display import display

from tensorstep.core.document import Document, Span, printable
from tensorstep.core.faults import notice
from tensorstep.core.session import Response
from tensorstep.frontends.html.inline import asset, escaped
from tensorstep.frontends.html.markup import CLASSES, Markup

_ROWS = 200  # of a block; a notebook stores all that it shows
_ROOM = 500_000  # bytes
_LONGEST_LINE = 2000
_REMEDY = "`%tensorstep COMMAND > FILE` writes everything."
_IN_A_CELL = """.tensorstep > .ts-document { margin: 4px 0 4px 4px; }
.tensorstep .ts-wide:not(:has(svg)) { max-height: 480px; }"""


class Screen:
    """A Document as HTML, and as text for where there is no browser."""

    def __init__(self, document: Document) -> None:
        body = Markup(_hint, rows=_ROWS, room=_ROOM, remedy=_REMEDY).document(document)
        style = f"<style>{asset('document.css')}{_IN_A_CELL}</style>"
        self.html = f'<div class="{CLASSES}">{style}{body}</div>'
        texts = [text[:_LONGEST_LINE] for text in islice(document.texts(), _ROWS + 1)]
        texts[_ROWS:] = [f"... {_REMEDY}"] * (len(texts) > _ROWS)
        self.text = "\n".join(texts)

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return self.html


def show(document: Document) -> None:
    if document.blocks:
        sys.stdout.flush()  # what the program printed comes first
        display(Screen(document))  # type: ignore[no-untyped-call]


def show_response(response: Response) -> str | None:
    """Show what a command gave, or else return its error."""
    document = response.document
    if response.error is None:
        with response.showing():
            show(document)
    if response.written:
        notice(f"wrote {response.written}")
    return response.error and printable(response.error)


class Gallery:
    """Within one run of a cell, each key has one output. The next run starts afresh."""

    def __init__(self) -> None:
        self._outputs: dict[Hashable, str] = {}

    def show(self, key: Hashable, image: bytes) -> None:
        picture = {"image/png": b64encode(image).decode(), "text/plain": printable(f"Figure {key}")}
        is_shown = key in self._outputs
        output = self._outputs.setdefault(key, uuid4().hex)
        display(picture, raw=True, display_id=output, update=is_shown)  # type: ignore[no-untyped-call]

    def clear(self, *_: object) -> None:
        self._outputs.clear()


def _hint(span: Span) -> str:
    """An output cannot run a command, so a link tells which one to type."""
    return f'title="%tensorstep {escaped(span.link or "")}"'
