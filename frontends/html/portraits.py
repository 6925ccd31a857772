"""Screens put together from several commands, for both the notebook and the report."""

import math
from collections.abc import Sequence
from itertools import dropwhile
from operator import not_

from tensorstep.core.document import Block, Document, Span, Style, Table, Text
from tensorstep.core.elements import Elements
from tensorstep.core.grammar import quote
from tensorstep.core.session import Session
from tensorstep.core.trace.trace import TraceTensor
from tensorstep.core.verdict import Verdict

_FEWEST_DRAWN = 16  # elements; fewer are read faster as numbers


def command_on(command: str, tensor: TraceTensor) -> str:
    return f"{command} -n {tensor.execution} -- {quote(name_of(tensor))}"


def printing(tensor: TraceTensor) -> str:
    """The command that shows as much as the trace holds of it."""
    return "pt" if tensor.has_value else "pt -s"


def name_of(tensor: TraceTensor) -> str:
    """With its device, where a dump has the same name on several."""
    trace = tensor.trace
    name = trace.names.full_name(tensor.row)
    is_ambiguous = trace.outcome is None and len(trace.names.devices) > 1
    device = tensor.device or tensor.site.device
    return f"{device}:{name}" if is_ambiguous and device else name


def picture_of(session: Session, tensor: TraceTensor) -> Sequence[Block]:
    """A heatmap of a matrix, a histogram of any other shape, or nothing where neither works."""
    shape = tensor.shape or ()
    if not tensor.has_value or math.prod(shape) < _FEWEST_DRAWN:
        return ()
    response = session.execute(command_on("heatmap" if len(shape) == 2 else "hist", tensor))
    if response.error:
        return ()
    heading, *pictures = response.document.blocks
    # Its first two lines repeat those of `pt`; any others tell how to read the picture.
    return [Text([*heading.lines()][2:]), *pictures]


def table_in(document: Document) -> Table | None:
    return next((block for block in document.blocks if isinstance(block, Table)), None)


def without_elements(document: Document) -> Document:
    """A screen of `pt` up to its grid of elements, and the line that leads to that."""
    blocks = document.blocks
    grid = next((at for at, block in enumerate(blocks) if isinstance(block, Elements)), None)
    return document if grid is None else Document(blocks[: grid - 1])


def without_headline(document: Document, verdict: Verdict | None) -> Document:
    """For a screen that stands below the verdict, and so need not repeat it."""
    headline = verdict and Span(verdict.headline, Style.ALARM)
    blocks = [
        Text([*dropwhile(not_, (row for row in block.rows if row != headline))])
        if isinstance(block, Text) and headline in block.rows
        else block
        for block in document.blocks
    ]
    return Document(blocks)
