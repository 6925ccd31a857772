"""A trace that a release wrote opens whole in every later one. Never regenerate these files."""

from pathlib import Path

import numpy as np

import tensorstep as ts


def test_version_1():
    trace = ts.open(Path(__file__).parent / "data/version-1.tstep")
    assert (len(trace.tensors), trace.warnings, trace.outcome.steps) == (34, [], 2)
    assert all(tensor.value().shape == tensor.shape for tensor in trace.tensors)
    data = trace.tensors[[tensor.dtype for tensor in trace.tensors].index("bfloat16")]
    assert data.value().tolist() == [[1, 2]] and data.stats.mean == 1.5
    culprit = trace.outcome.verdict.culprit
    assert (culprit.tensor, culprit.file, culprit.line, culprit.step) == (
        "sqrt:0",
        "train.py",
        9,
        1,
    )
    assert np.isnan(trace.at(culprit).value()).all()
    assert trace.at(culprit).inputs[0].inputs[0].name == "0/linear:0"
    assert "sqrt()" in trace.source["train.py"][9]
