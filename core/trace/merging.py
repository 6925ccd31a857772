"""The traces of several processes as one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensorstep.core.model import Array
from tensorstep.core.trace.columns import Columns
from tensorstep.core.trace.trace import Trace
from tensorstep.core.verdict import Outcome


class MergedTrace(Trace):
    """Rows go by step, then by time. Each part is a device of its own, as in `cpu/rank1`."""

    def __init__(self, parts: Mapping[str, Trace]) -> None:
        self._parts = traces = list(parts.values())
        self._starts = np.cumsum([0, *(part.columns.count for part in traces)])
        # Each part keeps its own order, so that inputs still come first.
        keys = [
            np.concatenate([np.maximum.accumulate(part.columns[name]) for part in traces])
            for name in ("time", "step")
        ]
        self._order = np.lexsort(keys)
        sites = [replace(site, device=name) for name, part in parts.items() for site in part.sites]
        forms = [
            form._replace(device=f"{form.device}/{name}".lstrip("/"))
            for name, part in parts.items()
            for form in part.forms
        ]
        super().__init__(sites, forms, Columns(len(self._order), self._column), self._read)
        self.outcome = _merged({name: part.outcome or Outcome() for name, part in parts.items()})
        self.named_by_device = True
        self.stopped = any(part.stopped for part in traces)
        self.info = traces[0].info | {"files": ", ".join(parts)}
        self.info.pop("rank", None)
        for part in traces:
            self.warnings += part.warnings
            for file, lines in part.source.items():
                self.source.setdefault(file, {}).update(lines)

    def _read(self, row: int, index: Any) -> Array:
        position = self._order[row]
        number = int(np.searchsorted(self._starts, position, "right")) - 1
        return self._parts[number].read(int(position - self._starts[number]), index)

    def _column(self, name: str) -> Array:
        if name == "inputs":
            edges = np.argsort(self._order)[self._joined(name, self._starts.tolist())]
            readers = np.repeat(np.argsort(self._order), self._joined("input_count"))
            return edges[np.argsort(readers, kind="stable")]
        sizes = [len(part.sites if name == "site" else part.forms) for part in self._parts]
        offsets = np.cumsum([0, *sizes]).tolist() if name in ("site", "form") else ()
        return self._joined(name, offsets)[self._order]

    def _joined(self, name: str, offsets: Sequence[int] = ()) -> Array:
        columns = [part.columns[name] for part in self._parts]
        return np.concatenate([c + n for c, n in zip(columns, offsets, strict=False)] or columns)


def _merged(outcomes: Mapping[str, Outcome]) -> Outcome:
    """Of the harms, the one whose cause was born first."""
    parts = outcomes.values()
    verdicts = [
        replace(part.verdict, headline=f"{name}: {part.verdict.headline}")
        for name, part in outcomes.items()
        if part.verdict
    ]
    return Outcome(
        sum(part.ops for part in parts),
        max(part.steps for part in parts),
        sum(part.skipped for part in parts),
        min(verdicts, key=lambda verdict: (verdict.culprit or verdict).step, default=None),
        next((part.failure for part in parts if part.failure), None),
        next((part.match for part in parts if part.match), None),
        [birth for part in parts for birth in part.absorbed],
        [f"{name}: {gap}" for name, part in outcomes.items() for gap in part.gaps],
    )
