"""Filters for NaN and Inf."""

from functools import partial
from typing import Any

import numpy as np

from tensorstep.core.dtypes import holds_floats
from tensorstep.core.errors import NotRecordedError
from tensorstep.core.filter import Filter
from tensorstep.core.model import INF, NAN, NEG_INF, NON_FINITE, POS_INF, UNCHECKED, Array, Tensor
from tensorstep.core.trace.trace import Trace

_COUNTS = {NAN: "nan", NEG_INF: "neg_inf", POS_INF: "pos_inf"}


def _holds(wanted: int, tensor: Tensor) -> bool:
    kinds = tensor.kinds
    is_certain = _is_certain(wanted, kinds)
    if is_certain or not kinds & UNCHECKED or not holds_floats(tensor.dtype):
        return bool(is_certain)
    stats = tensor.stats
    counts = [getattr(stats, name) for kind, name in _COUNTS.items() if kind & wanted]
    if None in counts and not any(counts):
        tensor.value()  # its error tells best what the trace lacks
        raise NotRecordedError(f"{tensor.name} was recorded without that check")
    return any(counts)


def _is_certain(wanted: int, kinds: Any) -> Any:
    """With every bit set, a tensor holds at least one of the kinds, but it is unknown which."""
    return (kinds & wanted != 0) & ((wanted == NON_FINITE) | (kinds != NON_FINITE | UNCHECKED))


def _screen(wanted: int, trace: Trace) -> tuple[Array, Array]:
    kinds = trace.columns["kinds"]
    passed = _is_certain(wanted, kinds)
    undecided = ~passed & (kinds & UNCHECKED != 0)
    if undecided.any():
        undecided &= trace.rows_formed(lambda form: holds_floats(form.dtype))
    if (undecided & trace.columns["listed"]).any():  # only then are counts worth loading
        counts = np.array([trace.columns[name] for kind, name in _COUNTS.items() if kind & wanted])
        passed |= (counts > 0).any(axis=0)
        undecided &= ~passed & (counts < 0).any(axis=0)
    return passed, undecided


def _filter(name: str, kinds: int, help: str) -> Filter:
    predicate, screen = partial(_holds, kinds), partial(_screen, kinds)
    return Filter(name, predicate, help, screen, needs_value=True, suspicious=True)


FILTERS = (
    _filter("has_inf_or_nan", NON_FINITE, "Any element is NaN or infinite."),
    _filter("has_nan", NAN, "Any element is NaN."),
    _filter("has_inf", INF, "Any element is infinite."),
)
