"""The frame of the report: one file, which may load nothing and run only its own script."""

from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from importlib.metadata import version
from typing import NamedTuple

from tensorstep.core.document import Span
from tensorstep.core.grammar import words_of
from tensorstep.frontends.html.inline import asset, escaped
from tensorstep.frontends.html.markup import CLASSES

SEARCH_FORM = """<div class="search">
<input id="query" type="search" placeholder="Search names, ops and types" aria-label="Search">
<label><input id="non-finite" type="checkbox"> Only NaN or Inf</label>
<output id="count"></output></div>"""

_MOST_NOTES = 100
_LONGEST_NOTE = 300
_HEADINGS = {
    "Parting": "Values where they part",
    "Path": "Path of the bad value",
    "Values": "Values at the culprit",
    "Scopes": "Statistics by scope",
    "Steps": "Statistics over steps",
}


class Section(NamedTuple):
    """`body` is HTML."""

    title: str
    body: str

    @property
    def anchor(self) -> str:
        return self.title.lower().replace(" ", "-")


def page_of(title: str, sections: Sequence[Section], left_out: list[str], *, alarm: bool) -> str:
    sections = [*sections, Section("Left out", _notes(left_out))]
    links = "".join(f'<a href="#{section.anchor}">{section.title}</a>' for section in sections)
    body = "\n".join(
        f'<section id="{s.anchor}"><h2>{_HEADINGS.get(s.title, s.title)}</h2>{s.body}</section>'
        for s in sections
    )
    script = asset("page.js")
    digest = b64encode(sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escaped(title)} - tensorstep report</title>
<style>{asset("document.css")}{asset("page.css")}</style>
</head>
<body>
<header{' class="finding"' * alarm}><h1>{escaped(title)}</h1><nav>{links}</nav></header>
<main class="{CLASSES}">
{body}
</main>
<footer>Written by tensorstep {escaped(version("tensorstep"))}</footer>
<script>{script}</script>
</body>
</html>
"""


def link_within_page(span: Span) -> str:
    """A page cannot run a link's command, so it goes to the source line or searches the table."""
    command, *words = (word.text for word in words_of(span.link or ""))
    options = {}
    for flag in ("-b", "-m", "-n", "--scope"):
        if flag in words[:-1]:
            at = words.index(flag)
            options[flag], words[at : at + 2] = words[at + 1], []
    operand = escaped(words[-1]) if words else ""
    if span.text == span.link or operand.startswith("b:"):  # the other run has no table
        return ""
    if command == "ps" and "-m" not in options:
        return f'href="#source" data-file="{operand}" data-line="{escaped(options.get("-b", ""))}"'
    if command in ("pt", "ni"):
        return f'href="#tensors" data-search="{operand}"'
    if options.get("--scope", "$") != "$":
        return f'href="#tensors" data-search="{escaped(span.text)}"'
    return ""


def _notes(left_out: list[str]) -> str:
    notes = [note[:_LONGEST_NOTE] + "..." * (len(note) > _LONGEST_NOTE) for note in left_out]
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"and {len(notes) - _MOST_NOTES:,} more notes"]
    items = "".join(f"<li>{escaped(note)}</li>" for note in notes)
    closing = (
        "<p>Elements are given only for the op of a finding and its operands. "
        "<code>tensorstep open</code> shows all that the trace holds.</p>"
    )
    return f"<ul>{items}</ul>{closing}" if notes else closing
