"""A trace as a sequence of ops, each with one row or several."""

from functools import cached_property

import numpy as np

from tensorstep.core.capture.watch import is_naming
from tensorstep.core.model import Array, Site
from tensorstep.core.trace.trace import Tensors, Trace


class Ops:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        sites, executions = trace.columns["site"], trace.columns["execution"]
        begins = np.ones(len(sites), bool)
        begins[1:] = (sites[1:] != sites[:-1]) | (executions[1:] != executions[:-1])
        self.starts = np.flatnonzero(begins)
        self.ends = np.append(self.starts[1:], len(sites))[: len(self.starts)]
        self.steps = trace.columns["step"][self.starts]

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def stops(self) -> Array:
        """The ops that count as a step. A dump has rows that only complete its graph."""
        if self.trace.outcome is None:
            return np.flatnonzero(np.maximum.reduceat(self.trace.columns["listed"], self.starts))
        return np.flatnonzero(~self.trace.rows_where(is_naming)[self.starts])

    def site(self, op: int) -> Site:
        return self.trace.sites[self.trace.columns["site"][self.starts[op]]]  # type: ignore[no-any-return]

    def outputs(self, op: int) -> Tensors:
        return Tensors(self.trace, np.arange(self.starts[op], self.ends[op]))

    def of_row(self, row: int) -> int:
        return int(np.searchsorted(self.starts, row, "right")) - 1
