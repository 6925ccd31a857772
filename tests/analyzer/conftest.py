import json
from collections import Counter

import numpy as np
import pytest

from tensorstep.core.dtypes import name_of
from tensorstep.core.model import Site, Stats
from tensorstep.core.registry import Registry
from tensorstep.core.session import Session
from tensorstep.core.statistics import kinds_in, statistics
from tensorstep.core.trace.columns import Columns, Form, edge_columns, stats_columns
from tensorstep.core.trace.trace import Trace
from tensorstep.core.verdict import Outcome
from tensorstep.frontends.json import to_json


class Bench:
    """Builds a trace row by row, and runs commands on it. `reads` logs each value that is read."""

    def __init__(self):
        self.registry = Registry()
        self.fields = {"outcome": Outcome()}
        self.reads = []
        self._sites, self._rows, self._executions = {}, [], Counter()
        self._session = None

    def node(self, name, op="op", **facts):
        key = name, facts.get("device", "")
        return self._sites.setdefault(key, Site(name, op, **facts))

    def add(self, name, value=(1.0,), /, *, op="op", reads=(), keep="values", site=None, **row):
        """`keep` is values, stats or checks, as a run records them. Returns the row's number."""
        array = np.asarray(value)
        debug_op, device = row.pop("debug_op", ""), (site or {}).get("device", "")
        key = name, row.get("slot", 0), debug_op, device
        defaults = {
            "site": self.node(name, op, **site or {}),
            "form": Form(name_of(array.dtype), array.shape, device, debug_op),
            "execution": self._executions[key],
            "kinds": kinds_in(array),
            "stats": Stats() if keep == "checks" else statistics(array),
            "value": 0 if keep == "values" else -1,
        }
        others = {"slot": 0, "step": 0, "listed": True, "dump_size": -1, "time": len(self._rows)}
        self._rows.append(others | defaults | {"array": array, "reads": list(reads)} | row)
        self._executions[key] += 1
        self._session = None
        return len(self._rows) - 1

    @property
    def session(self):
        if self._session is None:
            self._session = Session(self.registry, self._build(), script=[])
        return self._session

    @property
    def trace(self):
        return self.session.trace

    def __call__(self, line):
        """The text that a command shows."""
        response = self.session.execute(line)
        text = str(response.document)
        assert response.error is None, response.error
        return text

    def data(self, line):
        response = self.session.execute(line)
        assert response.error is None, response.error
        return json.loads(json.dumps(to_json(response.result), allow_nan=False))

    def names(self, line):
        return [tensor["name"] for tensor in self.data(line)["tensors"]]

    def error(self, line):
        error = self.session.execute(line).error
        assert error is not None, f"{line} succeeded"
        assert "\n" not in error
        assert " of analyzer " not in error, "a command crashed"
        return error

    def _build(self):
        rows, sites = self._rows, list(self._sites.values())
        forms = list(dict.fromkeys(row["form"] for row in rows))
        names = ("slot", "step", "execution", "time", "kinds", "listed", "value", "dump_size")
        columns = {name: [row[name] for row in rows] for name in names}
        numbers = {site: number for number, site in enumerate(sites)}
        columns["site"] = [numbers[row["site"]] for row in rows]
        columns["form"] = [forms.index(row["form"]) for row in rows]
        columns |= edge_columns(row["reads"] for row in rows)
        columns |= stats_columns([row["stats"] for row in rows])
        columns = Columns.of(len(rows), columns)
        return Trace(sites, forms, columns, self._read, registry=self.registry, **self.fields)

    def _read(self, row, index):
        self.reads.append((row, index))
        if damage := self._rows[row].get("damage"):
            raise damage
        part = np.asarray(self._rows[row]["array"][index]).view()
        part.flags.writeable = False
        return part


@pytest.fixture(scope="session")
def new_bench():
    return Bench


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Bench()
