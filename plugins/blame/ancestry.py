"""The rows of a trace that can explain one non-finite tensor."""

from dataclasses import dataclass, field

import numpy as np

from tensorstep.core.model import NON_FINITE, Array
from tensorstep.core.trace.trace import Trace

_MOST_ROWS = 20_000
_ENDS = 500  # rows at each end of a longer way back


@dataclass(frozen=True)
class Ancestry:
    rows: Array  # in time order
    complete: bool = True  # or else it is only the way back through each op's earliest operand
    bridges: dict[int, int] = field(default_factory=dict)  # across the rows that are left out
    left_out: int = 0


def ancestry(trace: Trace, kinds: Array, row: int) -> Ancestry:
    is_bad = (kinds & NON_FINITE != 0).tobytes()
    found, pending = {row}, [row]
    while pending and len(found) <= _MOST_ROWS:
        sources = trace.inputs_of(pending.pop()).tolist()
        pending += (new := {s for s in sources if s < row and is_bad[s]} - found)
        found |= new
    if not pending:
        return Ancestry(np.array(sorted(found)))
    way = [row]
    while earlier := [s for s in trace.inputs_of(way[-1]).tolist() if s < way[-1] and is_bad[s]]:
        way.append(min(earlier))
    way.reverse()
    if len(way) <= 2 * _ENDS:
        return Ancestry(np.array(way), False)
    rows = np.array(way[:_ENDS] + way[-_ENDS:])
    return Ancestry(rows, False, {way[-_ENDS]: way[_ENDS - 1]}, len(way) - len(rows))
