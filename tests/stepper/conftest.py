import importlib.util
import textwrap

import pytest

import tensorstep as ts

NETWORK = """
import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(4, 4)
        self.drop = nn.Dropout(0.25)

    def forward(self, x):
        hidden = self.up(x).relu_()
        return self.drop(hidden) + x


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = Block()
        self.head = nn.Linear(4, 2)

    def forward(self, x):
        x = self.block(x)
        x = self.block(x)
        return self.head(x.tanh())


def build():
    torch.manual_seed(0)
    return Net()


def train(model, steps=3, **options):
    optimizer = torch.optim.Adam(model.parameters(), 0.01, **options)
    losses = []
    for _ in range(steps):
        loss = model(torch.randn(3, 4)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports source text as a module of the user's."""
    monkeypatch.chdir(tmp_path)

    def load(source, name="program"):
        (path := tmp_path / f"{name}.py").write_text(textwrap.dedent(source).lstrip("\n"))
        spec = importlib.util.spec_from_file_location(name, path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module

    return load


@pytest.fixture
def net(load):
    return load(NETWORK, "net")


@pytest.fixture
def training(net):
    """Starts the network's training under the debugger."""

    def start(*breakpoints, **options):
        first = not breakpoints
        return ts.debug(
            net.train, net.build(), breakpoints=breakpoints, break_immediately=first, **options
        )

    return start


@pytest.fixture
def line(net):
    """The spec of the network's line that holds this text."""
    lines = NETWORK.lstrip("\n").split("\n")
    return lambda text: f"net.py:{next(n for n, own in enumerate(lines, 1) if text in own)}"


@pytest.fixture(autouse=True)
def _no_run_is_left():
    yield
    if (run := ts.Run.current) and run.abandon:
        run.abandon()
    assert ts.Run.current is None
