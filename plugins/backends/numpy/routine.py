"""Most ops compute on finite arrays while nobody looks on. They need only a record."""

import math
from collections.abc import Sequence
from operator import getitem, setitem
from types import FrameType, NoneType
from typing import Any

import numpy as np

from tensorstep.core.capture.record import Record
from tensorstep.core.capture.run import Run
from tensorstep.core.dtypes import name_of
from tensorstep.core.statistics import kinds_in
from tensorstep.plugins.backends.numpy.arguments import Call, Pending, arguments_of, set_aside
from tensorstep.plugins.backends.numpy.arrays import Arrays, NumpyValue
from tensorstep.plugins.backends.numpy.calls import Kind
from tensorstep.plugins.backends.numpy.reporting import Reporter

_SCALAR_FORMS = {
    cls: (np.dtype(cls).name, (), "cpu")
    for cls in (np.float64, np.float32, np.int64, np.int32, np.uint8, np.bool_)
}
_POSITIONS = frozenset([int, np.int64, np.int32])
_SETTINGS = frozenset([int, bool, NoneType])


class Routine:
    def __init__(self, run: Run, arrays: Arrays, reporter: Reporter) -> None:
        self._run = run
        self._arrays = arrays
        self._reporter = reporter

    def begin(self, kind: Kind, call: Call, frame: FrameType) -> Pending | None:
        """None unless it reads only what is known to be clean, and writes through no view."""
        items: Sequence[Any]
        function, items, target = call.func, call.args, None
        if function is getitem or function is setitem:
            if not _is_element(items[0], items[1]):
                return None
            if function is setitem:
                target, items = items[0], (items[2], items[0])
            else:
                items = items[:1]
        elif kind.package == "_operator":
            if items[0] is items[-1] and kind.name in ("eq", "ne"):
                return None  # a test for NaN
            target = items[0] if kind.writes_first and type(items[0]) is np.ndarray else None
            if target is not None and target.base is not None:
                return None
        elif "out" in call.keywords or (type(function) is np.ufunc and len(items) > function.nin):
            return None
        else:
            items = arguments_of(call)
        if (inputs := self._clean_records(items)) is None:
            return None
        site = self._reporter.site(kind, kind.role, frame)  # type: ignore[arg-type]
        if site.before or site.filed or site.watched:
            return None
        if target is None or function is setitem:
            return Pending(kind, call, site, (), target, inputs)
        operands = set_aside(self._reporter.operands(kind, items, frame), target, site)
        return Pending(kind, call, site, operands, target, inputs)

    def end(self, pending: Pending, result: Any) -> bool:
        """False if its result shows that it was no routine op after all."""
        site: Any = pending.site
        target, is_element = pending.target, pending.call.func is setitem
        if is_element:
            result = target[pending.call.args[1]]
        form: Any = _SCALAR_FORMS.get(type(result))
        if form:
            if not math.isfinite(result):
                return False
        elif type(result) is np.ndarray and (result is target or self._arrays.is_new(result)):
            if kinds_in(result.ravel("K")):
                return False
            form = name_of(result.dtype), result.shape, "cpu"
        else:
            return False
        record = self._run.record(site, 0, pending.inputs or (), form)
        if is_element:
            record.layout = NoneType  # the element is not at hand as a view
        self._arrays.remember(target if is_element else result, record)
        if site.after:
            self._keep(record, result, hold=pending.passed_on)
        return True

    def _clean_records(self, items: Sequence[Any]) -> list[Record] | None:
        inputs, record_of, numpy = [], self._arrays.record_of, False
        for item in items:
            cls = type(item)
            if cls is np.ndarray or cls in _SCALAR_FORMS:
                numpy = True
                if (record := record_of(item)) is not None and record.taint is None:
                    inputs.append(record)
                elif record or cls is np.ndarray or not math.isfinite(item):
                    return None
            elif cls not in _SETTINGS and (cls is not float or item - item or record_of(item)):
                return None
        return inputs if numpy else None

    def _keep(self, record: Record, result: Any, *, hold: bool) -> None:
        """What only another operator gets needs no copy, unless that one is no routine op."""
        if hold and type(result) is np.ndarray:
            self._run.window.values.hold(record, result, result.nbytes, NumpyValue)
        else:
            self._run.window.values.copy(record, np.asarray(result))


def _is_element(array: Any, index: Any) -> bool:
    if type(array) is not np.ndarray or array.dtype.type not in _SCALAR_FORMS or array.size < 2:
        return False
    if type(index) is tuple:
        return len(index) == array.ndim and _POSITIONS.issuperset(map(type, index))
    return type(index) in _POSITIONS and array.ndim == 1
