"""The traces of several processes as one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, TypeVar

import numpy as np

from tensorstep.core.model import Array, Site
from tensorstep.core.trace.columns import Columns, Form
from tensorstep.core.trace.names import Names, Reference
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
        self._starts = np.cumsum([0, *(part.columns.count for part in traces)])
        columns = Columns(int(self._starts[-1]), self._column)
        super().__init__(Lazy(self._sites), Lazy(self._forms), columns, self._read)
        self.named_by_device = True
        names = list(parts)
        shown = names if len(names) <= 8 else [*names[:2], "...", names[-1]]
        self.info = traces[0].info | {"files": ", ".join(shown)}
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
        ends = self._starts[:-1] + [getattr(part, "earlier_rows", 0) for part in self._parts]
        return np.asarray(positions < ends[np.searchsorted(self._starts, positions, "right") - 1])

    def _part_of(self, place: Place) -> str | None:
        return (
            name if (name := f"rank{place.rank}") in self.parts and "ranks" in self.info else None
        )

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
        keys = [
            np.concatenate([np.maximum.accumulate(part.columns[name]) for part in self._parts])
            for name in ("time", "step")
        ]
        return np.lexsort(keys)

    def _read(self, row: int, index: Any) -> Array:
        position = self._order[row]
        number = int(np.searchsorted(self._starts, position, "right")) - 1
        return self._parts[number].read(int(position - self._starts[number]), index)

    def _column(self, name: str) -> Array:
        if name == "inputs":
            rows = np.argsort(self._order)
            edges = rows[self._joined(name, self._starts.tolist())]
            readers = np.repeat(rows, self._joined("input_count"))
            return edges[np.argsort(readers, kind="stable")]
        sizes = [len(part.sites if name == "site" else part.forms) for part in self._parts]
        offsets = np.cumsum([0, *sizes]).tolist() if name in ("site", "form") else ()
        return self._joined(name, offsets)[self._order]

    def _joined(self, name: str, offsets: Sequence[int] = ()) -> Array:
        columns = [part.columns[name] for part in self._parts]
        return np.concatenate([c + n for c, n in zip(columns, offsets, strict=False)] or columns)


def _on_device(site: Site, device: str) -> Site:
    """As `dataclasses.replace`, which takes five times as long."""
    copy = object.__new__(Site)
    copy.__dict__ = vars(site) | {"device": device}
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
