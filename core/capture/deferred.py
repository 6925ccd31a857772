"""Checks that are read in batches, since each read would stall a device."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorstep.core.capture.record import Op
from tensorstep.core.capture.tracer import Tracer

MOST_DEFERRED = 50_000  # ops


class Deferred(NamedTuple):
    tracer: Tracer
    op: Op
    probes: Sequence[Any]  # one for each output


def read_checks(deferred: Sequence[Deferred]) -> None:
    """Give each output its kinds, with one read for each backend."""
    for tracer in dict.fromkeys(entry.tracer for entry in deferred):
        own = [entry for entry in deferred if entry.tracer is tracer]
        found = iter(tracer.resolve([probe for entry in own for probe in entry.probes]))
        for entry in own:
            for value in entry.op.outputs:
                value.record.kinds = next(found)
