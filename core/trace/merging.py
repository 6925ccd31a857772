"""The traces of several processes as one."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np

from tensorstep.core.errors import UnknownTensorError
from tensorstep.core.model import Array, Site
from tensorstep.core.trace.columns import Columns, Form
from tensorstep.core.trace.names import Names, Reference, distinct
from tensorstep.core.trace.reader import StoredTrace
from tensorstep.core.trace.trace import Trace, TraceTensor
from tensorstep.core.verdict import Place

T = TypeVar("T")


class Lazy(Sequence[T]):
    """A table that is loaded on first use."""

    def __init__(self, load: Callable[[], Sequence[T]]) -> None:
        self._load = cache(load)

    def __len__(self) -> int:
        return len(self._load())

    def __getitem__(self, index: Any) -> Any:
        return self._load()[index]

    def __iter__(self) -> Iterator[T]:
        return iter(self._load())


class MergedTrace(StoredTrace):
    """Rows go by step, then by time. Each part is a device of its own, as in `cpu/rank1`."""

    def __init__(self, parts: Mapping[str, Trace]) -> None:
        self.parts = parts
        self._parts = traces = list(parts.values())
        self._starts = [0, *accumulate(part.columns.count for part in traces)]
        columns = Columns(self._starts[-1], self._column, self._item)
        super().__init__(Lazy(self._sites), Lazy(self._forms), columns, self._read)
        self.named_by_device = True
        self.info = traces[0].info | {"files": ", ".join(_some(list(parts)))}
        self.info.pop("rank", None)
        for part in traces:
            self.warnings += part.warnings
            for file, lines in part.source.items():
                self.source.setdefault(file, {}).update(lines)

    @cached_property
    def names(self) -> Names:
        culprit = self.outcome and self.outcome.verdict and self.outcome.verdict.culprit
        return _Names(self, self._part_of(culprit) if culprit else None)

    def at(self, place: Place) -> TraceTensor | None:
        part = self._part_of(place)
        return super().at(replace(place, tensor=f"{part}:{place.tensor}") if part else place)

    def part_with(self, place: Place) -> Trace:
        """That of its rank, which answers without loading the others; or else the whole."""
        return self.parts.get(self._part_of(place) or "", self)

    def ranks(self) -> Array:
        return np.concatenate([part.ranks() for part in self._parts])[self._order]

    def is_earlier(self, rows: Array) -> Array:
        positions = self._order[rows]
        ends = np.add(self._starts[:-1], [getattr(p, "earlier_rows", 0) for p in self._parts])
        return np.asarray(positions < ends[np.searchsorted(self._starts, positions, "right") - 1])

    def _part_of(self, place: Place) -> str | None:
        name = f"rank{place.rank}"
        return name if name in self.parts and "ranks" in self.info else None

    def _sites(self) -> list[Site]:
        parts = self.parts.items()
        return [_on_device(site, name) for name, part in parts for site in part.sites]

    def _forms(self) -> list[Form]:
        return [
            form._replace(device=f"{form.device}/{name}".lstrip("/"))
            for name, part in self.parts.items()
            for form in part.forms
        ]

    @cached_property
    def _order(self) -> Array:
        """Each part keeps its own order, so that inputs still come first."""
        times, steps = self._joined("time"), self._joined("step")
        for first, end in pairwise(self._starts):
            for key in (times[first:end], steps[first:end]):
                np.maximum.accumulate(key, out=key)
        return np.lexsort([times, steps])

    def _locate(self, row: int) -> tuple[int, int]:
        """The number of a row's part, and its row there."""
        position = int(self._order[row])
        number = bisect_right(self._starts, position) - 1
        return number, position - self._starts[number]

    def _read(self, row: int, index: Any) -> Array:
        number, row = self._locate(row)
        return self._parts[number].read(row, index)

    def _item(self, name: str, row: int) -> Any:
        number, row = self._locate(row)
        item = self._parts[number].columns.at(name, row)
        return item + self._shifts[name][number] if name in self._shifts else item

    def _column(self, name: str) -> Array:
        if name != "inputs":
            return self._joined(name)[self._order]
        rows = np.argsort(self._order)
        readers = np.repeat(rows, self._joined("input_count"))
        return rows[self._joined(name)][np.argsort(readers, kind="stable")]

    def _joined(self, name: str) -> Array:
        columns = [part.columns.peek(name) for part in self._parts]
        for number, shift in enumerate(self._shifts.get(name, ())):
            columns[number] = columns[number] + shift
        return np.concatenate(columns)

    @cached_property
    def _shifts(self) -> dict[str, Sequence[float]]:
        """For each part, what it counts from. On one clock, a value is sent before it arrives."""
        parts = self._parts
        began = [getattr(part, "began", 0.0) for part in parts]
        first = min(began)
        return {
            "inputs": self._starts[:-1],
            "site": [0, *accumulate(len(part.sites) for part in parts[:-1])],
            "form": [0, *accumulate(len(part.forms) for part in parts[:-1])],
            "time": [moment - first if first else 0.0 for moment in began],
        }


class _SiteOnDevice(Site):
    """It shares all else with the site that it was made of, as a job may have a million."""

    __slots__ = ("device",)


def _on_device(site: Site, device: str) -> Site:
    copy = object.__new__(_SiteOnDevice)
    copy.__dict__, copy.device = site.__dict__, device
    return copy


class _Names(Names):
    """A name without a rank means that of the culprit, so that a verdict's names can be typed."""

    def __init__(self, trace: Trace, device: str | None) -> None:
        super().__init__(trace)
        self._device = device

    def parse(self, text: str) -> Reference | None:
        found = super().parse(text)
        if found and found.device is None and self._device:
            sites = (self._trace.sites[n] for n in self._trace.sites_by_name[found.node])
            if any(site.device == self._device for site in sites):
                return found._replace(device=self._device)
        return found

    def require_one_device(self, text: str, rows: Array) -> None:
        trace = self._trace
        sites = distinct(trace.columns["site"][rows]).tolist()
        if len(parts := list(dict.fromkeys(trace.sites[site].device for site in sites))) > 1:
            choices = ", ".join(_some([f"{part}:{text}" for part in parts]))
            raise UnknownTensorError(f"{text} is on several devices; choose one of {choices}")
        super().require_one_device(text, rows)


def _some(names: list[str]) -> list[str]:
    return names if len(names) <= 8 else [*names[:2], "...", names[-1]]
