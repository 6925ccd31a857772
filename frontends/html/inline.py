"""Text as HTML. Whatever comes from a program or a trace passes through `escaped`."""

import html
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import TypeAlias

from tensorstep.core.document import Line, Span, printable

_LONGEST = 2000  # characters of one piece of text

# The attributes of the <a> that stands for a span with a link.
Linker: TypeAlias = Callable[[Span], str]


def escaped(text: str) -> str:
    """Safe as an element's content and as a quoted attribute."""
    if len(text) > _LONGEST:
        text = f"{text[:_LONGEST]}... ({len(text) - _LONGEST:,} more characters)"
    return html.escape(printable(text))


def line_html(line: Line, linker: Linker, tag: str = "span") -> str:
    """Within SVG, `tag` is "tspan"."""
    if isinstance(line, str):
        return escaped(line)
    if isinstance(line, list):
        return "".join(line_html(part, linker, tag) for part in line)
    text = escaped(line.text)
    style = f' class="ts-{escaped(line.style)}"' if line.style else ""
    if line.link and (attributes := linker(line)):
        return f"<a{style} {attributes}>{text}</a>"
    return f"<{tag}{style}>{text}</{tag}>" if style and text else text


@cache
def asset(name: str) -> str:
    """A style sheet or script that lies beside this file."""
    return files(__package__).joinpath(name).read_text(encoding="utf-8")
