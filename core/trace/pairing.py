"""Two traces, and which of their tensors stand for the same thing."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tensorstep.core.model import Array
from tensorstep.core.trace.trace import Trace, TraceTensor


@dataclass(frozen=True, eq=False)
class Pairing:
    """A command that compares the session's trace `a` with `b` leaves one in `session.pairing`.

    `partners` holds, for each row of `a`, its row in `b`, or -1. `labels` are what the user
    called the two. `arrange(row, value)` lays out the value of that row's partner as the row's
    own is, or gives None if it cannot; without it, only equal shapes are compared.
    `divergence` is the row of `a` at which the runs part.
    """

    a: Trace
    b: Trace
    partners: Array
    labels: tuple[str, str] = ("A", "B")
    arrange: Callable[[int, Array], Array | None] | None = None
    divergence: int | None = None

    def partner(self, tensor: TraceTensor) -> TraceTensor | None:
        """The tensor of `b` that stands for this one."""
        row = self._row_of(tensor)
        if row is None or self.partners[row] < 0:
            return None
        return TraceTensor(self.b, int(self.partners[row]))

    def partner_value(self, tensor: TraceTensor) -> Array | None:
        """The partner's elements in this tensor's layout; None if there is no such thing."""
        row, partner = self._row_of(tensor), self.partner(tensor)
        if row is None or partner is None:
            return None
        value = self.arrange(row, partner.value()) if self.arrange else partner.value()
        return value if value is not None and value.shape == tensor.shape else None

    def _row_of(self, tensor: TraceTensor) -> int | None:
        """A live run has a new trace after each move, in which the rows may have shifted."""
        if tensor.trace is self.a:
            return tensor.row
        rows = self.a.names.rows(tensor.trace.names.full_name(tensor.row))
        rows = np.compress(self.a.columns["execution"][rows] == tensor.execution, rows)
        return int(rows[-1]) if len(rows) else None
