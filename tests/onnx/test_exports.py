"""Nodes that PyTorch has exported show their Python lines."""

import runpy
from pathlib import Path

import pytest
import torch

SOURCE = """import torch

class Norm(torch.nn.Module):
    def forward(self, x):
        scale = (x - 2).sqrt()
        return x / scale

net = torch.nn.Sequential(torch.nn.ReLU(), Norm()).eval()
"""


def _export(**options):
    (path := Path("net.py")).write_text(SOURCE)
    net = runpy.run_path(str(path.absolute()))["net"]
    torch.onnx.export(net, (torch.ones(3),), "model.onnx", **options)
    return path


def test_the_line_is_shown_also_where_the_source_is_gone(run_model):
    _export(dynamo=True, verbose=False).unlink()
    ran = run_model(None)
    assert [ran.culprit[key] for key in ("file", "line", "scope")] == ["net.py", 5, "1"]
    assert "5 | scale = (x - 2).sqrt()" in ran.err


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_torchscript_exporter(run_model):
    _export(dynamo=False, verbose=True)
    ran = run_model(None)
    assert (ran.culprit["tensor"], ran.culprit["line"]) == ("/1/Sqrt:0", 5)
