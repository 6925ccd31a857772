"""A folder of so many ranks that their statistics are left on disk."""

import numpy as np
import pytest

import tensorstep as ts

RANKS = 10


def record(folder, monkeypatch, rank, start):
    monkeypatch.setenv("WORLD_SIZE", str(RANKS))
    monkeypatch.setenv("RANK", str(rank))
    with ts.record(folder, values=True, force=True):
        x = np.full(2, float(start))
        for _ in range(3):
            x = x + 1


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for rank in range(RANKS):
        record(tmp_path, monkeypatch, rank, 10 * rank)
    return tmp_path


def test_each_row_has_its_own_statistics_edges_and_value(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    trace = ts.open(folder.name)
    monkeypatch.chdir(folder)
    for rank in range(RANKS):
        sums = trace.executions(f"rank{rank}:add:0")
        expected = [10 * rank + step for step in (1, 2, 3)]
        assert [t.stats.max for t in sums] == [t.value()[0] for t in sums] == expected
        assert sums[2].inputs[0] == sums[1]
    assert [t.stats.max for t in trace.find("max > 91")] == [92, 93]


def test_a_file_that_was_replaced_meanwhile_gives_no_wrong_figure(folder, monkeypatch):
    last = ts.open(folder).executions("rank4:add:0")[-1]
    record(folder, monkeypatch, 4, 0)
    with pytest.raises(ts.TensorstepError, match="was replaced after it was opened"):
        print(last.stats)
