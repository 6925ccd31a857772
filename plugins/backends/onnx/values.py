"""What flows along a graph's edges, as the core's values."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorstep.core.capture.record import Record, Value
from tensorstep.core.capture.reporter import RecordForm
from tensorstep.core.dtypes import name_of
from tensorstep.core.errors import TensorstepError
from tensorstep.core.model import Array, Stats
from tensorstep.core.statistics import kinds_in
from tensorstep.plugins.backends.onnx import tensors


@dataclass
class Edits:
    """Counts the values that the user has replaced: in one call, or among a model's weights."""

    count: int = 0
    closed: bool = False


class Datum(Value):
    """An item and its kind. It has a record and `edits` once it has been reported.

    Its elements are never written to, so items are shared freely.
    """

    __slots__ = ("_feed", "edits", "item", "kind", "loops", "summary")

    edits: Edits

    def __init__(self, item: Any, kind: str = "") -> None:
        self.item = item
        self.kind = kind or tensors.kind_of(item.dtype)
        self.loops: tuple[int, ...] = ()
        self.summary: Stats | None = None  # if it is known before it is reported, or after
        self._feed: Any = None

    @property
    def iterations(self) -> tuple[int, ...]:
        return self.loops

    def twin(self, item: Any, kind: str) -> Datum:
        """The same tensor of the run, in another form."""
        twin = copy(self)
        twin.item, twin.kind, twin.summary, twin._feed = item, kind, None, None
        return twin

    def feed(self) -> Any:
        if self._feed is None:
            self._feed = tensors.as_feed(self.item)
        return self._feed

    def array(self) -> Array | None:
        return self.item if isinstance(self.item, np.ndarray) else None

    def replace(self, array: Array) -> None:
        if self.edits.closed:
            raise TensorstepError(f"{self.name} cannot be replaced: its model has finished")
        self.item, self.summary, self._feed = np.array(array, self.item.dtype), None, None
        self.edits.count += 1

    def form(self) -> RecordForm:
        if not isinstance(array := self.item, np.ndarray):
            return "variant", (), "cpu"
        return "string" if array.dtype.hasobject else name_of(array.dtype), array.shape, "cpu"


Scope = dict[str, Datum]


def revive(record: Record, datum: Datum) -> Datum:
    return datum


def arrays_in(item: Any) -> Iterator[Array]:
    if isinstance(item, np.ndarray):
        yield item
    elif isinstance(item, dict):
        yield np.array(list(item.values()))
    elif isinstance(item, list):
        for member in item:
            yield from arrays_in(member)


def kinds_within(item: Any) -> int:
    """The kinds of non-finite value in an item, or in its members."""
    kinds = 0
    for array in arrays_in(item):
        kinds |= kinds_in(array)
    return kinds
