"""The commands that show one tensor of a trace."""

import math
from collections.abc import Sequence

from tensorstep.core.document import Block, Text
from tensorstep.core.grammar import quote
from tensorstep.core.pictures import Heatmap, Histogram
from tensorstep.core.session import Session
from tensorstep.core.trace.trace import TraceTensor

_FEWEST_DRAWN = 16  # elements; fewer are read faster as numbers


def command_on(command: str, tensor: TraceTensor) -> str:
    return f"{command} -n {tensor.execution} -- {quote(name_of(tensor))}"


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
    pictures = [b for b in response.document.blocks if isinstance(b, Heatmap | Histogram)]
    return [Text([""]), *pictures] if pictures else ()
