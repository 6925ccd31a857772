"""Two traces, and which of their tensors stand for the same thing."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tensorstep.core.errors import TensorstepError
from tensorstep.core.model import Array
from tensorstep.core.trace.trace import Trace, TraceTensor
from tensorstep.core.wording import format_type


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

    def partner_value(self, tensor: TraceTensor) -> Array:
        """The partner's elements in this tensor's layout."""
        row, partner = self._row_of(tensor), self.partner(tensor)
        if row is None or partner is None:
            raise TensorstepError(f"{tensor.name} has no partner in {self.labels[1]}")
        value = self.arrange(row, partner.value()) if self.arrange else partner.value()
        if value is None or value.shape != tensor.shape:
            ours, theirs = (format_type(t.dtype, t.shape) for t in (tensor, partner))
            name = shown_name(partner, self)
            raise TensorstepError(f"{name} is {theirs}, which does not fit {ours}")
        return value

    def parting_in(self, trace: Trace) -> TraceTensor | None:
        """The tensor at which the runs part, in `a` or in a later state of its run."""
        if self.divergence is None:
            return None
        row = _row_in(trace, TraceTensor(self.a, self.divergence))
        return None if row is None else TraceTensor(trace, row)

    def is_other(self, trace: Trace) -> bool:
        """A trace may be compared with itself, and then stays the first."""
        return trace is self.b and trace is not self.a

    def _row_of(self, tensor: TraceTensor) -> int | None:
        return None if self.is_other(tensor.trace) else _row_in(self.a, tensor)


def _row_in(trace: Trace, tensor: TraceTensor) -> int | None:
    """A live run has a new trace after each move, in which the rows may have shifted."""
    if tensor.trace.columns is trace.columns:
        return tensor.row
    rows = trace.names.rows(tensor.trace.names.full_name(tensor.row))
    rows = np.compress(trace.columns["execution"][rows] == tensor.execution, rows)
    return int(rows[-1]) if len(rows) else None


def shown_name(tensor: TraceTensor, pairing: Pairing | None) -> str:
    """What commands call a tensor: one of the second trace is `b:NAME`."""
    is_other = pairing is not None and pairing.is_other(tensor.trace)
    return "b:" * is_other + tensor.trace.names.full_name(tensor.row)


def split_side(text: str, trace: Trace, pairing: Pairing | None) -> tuple[Trace, str]:
    """The trace that `a:NAME` or `b:NAME` means, and the name. A tensor called `b` comes first."""
    side, _, name = text.partition(":")
    if pairing and side in ("a", "b") and not trace.names.parse(text.partition("[")[0]):
        return pairing.b if side == "b" else trace, name
    return trace, text
