"""Ways by which a followed value reaches a call's result without being among its arguments."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorstep.core.capture.record import Record, Value
from tensorstep.core.capture.run import Run
from tensorstep.core.model import NON_FINITE
from tensorstep.core.statistics import kinds_in
from tensorstep.plugins.backends.numpy.arguments import Pending, arguments_of
from tensorstep.plugins.backends.numpy.arrays import Arrays, NumpyValue, plain

_MOST = 256  # values that are followed by one detour
# These keep no arrays, or have their own backend. What leaves pandas is known by its pattern.
_NO_KEEPERS = frozenset("builtins numpy pandas torch tensorflow keras jax jaxlib".split())


class Detours:
    def __init__(self, run: Run, arrays: Arrays) -> None:
        self._run = run
        self._arrays = arrays
        self._entrusted: dict[str, list[Record]] = {}  # by the package whose objects hold them

    def note(self, result: Any, operands: Sequence[Value | float], name: str) -> None:
        """A call has made no array. A list, a sparse matrix or a model may hold what it read."""
        if name != "tolist" and _package_of(result) in _NO_KEEPERS:
            return
        if not (spoilt := _spoilt(operands)):
            return
        if name == "tolist":
            array = spoilt[0].value()
            for index in np.argwhere(~np.isfinite(array))[:_MOST] if array.ndim else ():
                number = result
                for position in index:
                    number = number[position]
                self._arrays.remember(number, spoilt[0].record)
        else:
            self._entrusted[_package_of(result)] = [value.record for value in spoilt]

    def sources(
        self, pending: Pending, operands: Sequence[Value | float], made: Sequence[Any]
    ) -> list[Value]:
        """Where else what this call has made may have got a NaN or Inf from."""
        records = self._made_during(pending)
        if not records and self._entrusted:
            packages = map(_package_of, (pending.call.func, *arguments_of(pending.call)))
            held = next(filter(None, map(self._entrusted.get, packages)), [])
            records = held if held and not _spoilt(operands) else []
        if records and any(kinds_in(plain(item)) for item in made):
            return [Value(record) for record in records]
        return []

    def _made_during(self, pending: Pending) -> list[Record]:
        """What a generator or a callback gave it: values made meanwhile that nothing else read."""
        read: set[int] = set()
        records: list[Record] = []
        for record in reversed(self._run.window):
            if record.id < pending.since or len(records) == _MOST:
                break
            if record.kinds & NON_FINITE and record.taint is not None and record.id not in read:
                records.append(record)
            read.update(source.id for source in record.inputs)
        return records[::-1]


def _spoilt(operands: Sequence[Value | float]) -> list[NumpyValue]:
    followed = (x for x in operands if isinstance(x, NumpyValue) and x.record.taint is not None)
    return [value for value in followed if kinds_in(value.array())]


def _package_of(item: object) -> str:
    return str(type(item).__module__).partition(".")[0]
