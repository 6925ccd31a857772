"""What an accelerator needs. `pytest tests/torch/test_devices.py --device cuda` runs it on one.

On the CPU the same code runs through `defer_checks`, with stand-ins for streams and graphs.
"""

import sys
import threading
import warnings
import weakref
from contextlib import contextmanager
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import tensorstep as ts
from tensorstep.api import Watching
from tensorstep.core.capture.run import Clock
from tensorstep.core.capture.settings import Settings
from tensorstep.core.statistics import statistics
from tensorstep.plugins.backends.torch import late, probes, records, tracer

MODES = {"watch": None, "stats": False, "values": True}


@pytest.fixture
def watching(device, tmp_path):
    def watching(values=None):
        output = None if values is None else tmp_path / "a.tstep"
        deferred = device.type == "cpu"
        return Watching(
            Settings(output=output, values=bool(values), force=True, defer_checks=deferred)
        )

    return watching


@pytest.fixture
def verdict_of(watching):
    def verdict_of(program):
        with pytest.raises(ts.HarmError) as raised, watching() as run:
            program()
        assert run.outcome.gaps == []
        return raised.value.verdict

    return verdict_of


@pytest.fixture
def batches(monkeypatch):
    """The number of probes on the device in each batch that had any."""
    sizes = []

    def read(batch):
        sizes.extend(filter(None, [sum(isinstance(item, probes.Probe) for item in batch)]))
        return probes.read_probes(batch)

    monkeypatch.setattr(tracer, "read_probes", read)
    return sizes


@contextmanager
def host_reads(device):
    """CUDA tells of each wait. On the CPU, each look at a tensor's elements counts as one."""
    if device.type == "cuda":
        with warnings.catch_warnings(record=True, action="always") as reads:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                yield reads
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return

    def note(frame, event, function):
        if event == "c_call" and function.__name__ in ("item", "tolist", "data_ptr"):
            is_copy = frame.f_back.f_code is probes._file.__code__  # which is on the host
            reads.extend([function.__name__] * (not is_copy))

    reads = []
    sys.setprofile(note)
    try:
        yield reads
    finally:
        sys.setprofile(None)


class Block(nn.Linear):
    def forward(self, x):
        hidden = torch.arange(4, device=x.device) == 0
        return x + super().forward(x).masked_fill(hidden, -torch.inf).softmax(-1)


def training(device, depth=2, optimizer=torch.optim.AdamW, **options):
    torch.manual_seed(0)
    model = nn.Sequential(*(Block(4, 4) for _ in range(depth)), nn.Dropout()).to(device)
    optimizer = optimizer(model.parameters(), lr=0.01, **options)

    def step():
        loss = model(torch.randn(6, 4, device=device)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        return loss.detach()

    return step


@pytest.mark.parametrize("mode", MODES)
def test_the_host_reads_no_more_for_a_deeper_model(device, watching, mode):
    counts = []
    for depth in (1, 6):
        step = training(device, depth, torch.optim.SGD, momentum=0.9)
        with watching(MODES[mode]) as run:
            step(), step()
            with host_reads(device) as reads:
                step()
        counts.append(len(reads))
        assert run.outcome.gaps == []
    assert 0 < counts[0] == counts[1] <= 12


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}], ids=str)
@pytest.mark.parametrize("mode", MODES)
def test_checks_are_read_at_the_loss_and_the_update(device, watching, batches, mode, options):
    step = training(device, **options)
    expected = [step() for _ in range(4)]
    step = training(device, **options)
    with watching(MODES[mode]):
        found = [step(), step()]
        batches.clear()
        found += [step(), step()]
    assert all(map(torch.equal, expected, found))
    assert len(batches) <= 2 * (2 if mode == "watch" else 3) + 1


def samples():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(7, 30, generator=generator)
    bad = x.masked_fill(x > 1, torch.nan).masked_fill(x < -1, -torch.inf)
    bad[0], bad[1, :3], bad[2, :4] = torch.inf, 0, torch.nan
    narrow = [bad.to(dtype) for dtype in (torch.float16, torch.bfloat16, torch.float8_e5m2)]
    whole = [x > 0, (x * 9).long(), torch.complex(bad, x), x[:0], x[0, 0], x * torch.nan]
    return [x, bad, bad.T, bad * 1e30, bad + 1e5, bad.double(), x * 0 + 0.1, *narrow, *whole]


@pytest.mark.parametrize("values", [False, True])
def test_a_device_records_what_the_host_would(device, watching, tmp_path, monkeypatch, values):
    monkeypatch.setattr(probes, "_CHUNK", 25)
    tensors = [tensor.to(device) for tensor in samples()]
    with watching(values) as run:
        for tensor in tensors:
            tensor.clone().zero_()
    with ts.record(tmp_path / "host", values=True):
        for tensor in samples():
            tensor.clone().zero_()
    found, expected = (ts.open(tmp_path / n).executions("clone:0") for n in ("a.tstep", "host"))
    assert len(found) == len(expected) == len(tensors) and run.outcome.gaps == []
    for one, other in zip(found, expected, strict=True):
        assert one.kinds == other.kinds
        pairs = zip(one.stats, statistics(other.value()), strict=True)
        assert all(a == b or a == pytest.approx(b, rel=1e-5) for a, b in pairs), one
        assert not values or one.value().tobytes() == other.value().tobytes()


def test_copies_on_their_way_are_bounded(device, watching, batches, monkeypatch):
    monkeypatch.setattr(records, "Allowance", lambda: late.Allowance(values=10_000))
    with watching(values=True) as run:
        run.use_clock(Clock.OPTIMIZER)  # or each iteration is a step
        for _ in range(30):
            torch.ones(1000, device=device)
    assert batches == [3] * 10


def test_waiting_checks_keep_no_memory(device, watching):
    with watching() as run:
        x = torch.ones(9, device=device).exp().log_()
        reference = weakref.ref(x.untyped_storage())
        del x
        assert run.deferred and reference() is None


def train_on(device, loss_of):
    weight = nn.Parameter(torch.tensor([4.0, -3.0], device=device))
    loss_of(weight).sum().backward()
    torch.optim.SGD([weight], lr=0.1).step()


def test_an_operand_that_autograd_kept_is_shown(device, verdict_of):
    birth = verdict_of(lambda: train_on(device, lambda w: (w * 2).log())).birth
    assert (birth.place.op, birth.operands[0].min, birth.operands[0].max) == ("log", -6, 8)
    assert "gone" not in birth.reason


def overwritten(weight):
    operand = weight.detach() * 2
    result = operand.log()
    operand.fill_(1)
    return weight * result


@pytest.mark.parametrize("loss_of", [lambda w: (w * 2).sqrt(), overwritten])
def test_an_operand_that_is_gone_is_said_to_be(device, verdict_of, loss_of):
    birth = verdict_of(lambda: train_on(device, loss_of)).birth
    assert birth.place.op in ("sqrt", "log") and birth.operands[0].min is None
    assert "an operand was gone by then" in birth.reason


def test_a_mask_is_told_from_a_row_that_is_masked_entirely(device, verdict_of):
    weight = nn.Parameter(torch.ones(3, 3, device=device))
    optimizer = torch.optim.SGD([weight], lr=0.1)

    def program():
        for width in (2, 1, 0):
            scores = weight.masked_fill(torch.arange(3, device=device) >= width, -torch.inf)
            scores.softmax(-1).square().sum().backward()
            optimizer.step()

    culprit = verdict_of(program).culprit
    assert (culprit.op, culprit.step) == ("softmax", 2)


def test_an_update_by_hand_is_harm(device, verdict_of):
    def program():
        weight = nn.Parameter(torch.zeros(2, device=device))
        for _ in range(2):
            weight.sqrt().sum().backward()
            weight.data -= weight.grad

    verdict = verdict_of(program)
    assert (verdict.harm, verdict.culprit.op) == ("parameter", "sqrt_backward.div")


@pytest.fixture
def autograd_thread(device, monkeypatch):
    """The CPU's backward pass gets one of the engine's threads too, when it is nested deeply."""
    engine = torch.autograd._engine_run_backward

    class Nest(torch.autograd.Function):
        @staticmethod
        def forward(context, x, action):
            context.action = action
            return x

        @staticmethod
        def backward(context, gradient):
            context.action()
            return None, None

    def nested(depth, action):
        with torch.enable_grad():
            root = Nest.apply(seed, partial(nested, depth - 1, action) if depth > 1 else action)
        engine((root,), (seed.detach(),), False, False, (), True, True)

    def backward(*args, **kwargs):
        if torch._C._current_autograd_node():
            return engine(*args, **kwargs)
        results = []
        nested(61, lambda: results.append(engine(*args, **kwargs)))
        return results[0]

    backward.__code__ = backward.__code__.replace(co_filename="<engine>")  # no user's code
    seed = torch.zeros((), requires_grad=True)
    if device.type == "cpu":
        monkeypatch.setattr(torch.autograd, "_engine_run_backward", backward)


class Root(nn.Module):
    def __init__(self):
        super().__init__()
        self.threads = []
        self.scale = nn.Parameter(torch.zeros(3))

    def forward(self, x):
        x = (x * self.scale).abs()
        x = x.sqrt()
        if x.requires_grad:
            x.register_hook(lambda gradient: self.threads.append(threading.get_ident()))
        return x.tanh()


@pytest.mark.parametrize("reentrant", [None, False, True])
def test_backward_on_another_thread_finds_its_line(device, verdict_of, autograd_thread, reentrant):
    model = nn.Sequential(nn.Linear(3, 3), Root()).to(device)

    def program():
        x = torch.ones(2, 3, device=device, requires_grad=True)
        y = model(x) if reentrant is None else checkpoint(model, x, use_reentrant=reentrant)
        y.sum().backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()

    culprit = verdict_of(program).culprit
    assert (culprit.op, culprit.scope) == ("sqrt_backward.div", "1")
    assert culprit.line == Root.forward.__code__.co_firstlineno + 2
    assert model[1].threads and threading.get_ident() not in model[1].threads


class Stream:
    """Stands in for one on the CPU."""

    current = torch.cpu
    waited = 0

    def __enter__(self):
        Stream.current = self

    def __exit__(self, *exception):
        Stream.current = torch.cpu

    def synchronize(self):
        self.waited += 1


def test_checks_on_a_side_stream_are_waited_for(device, watching, monkeypatch):
    on_cpu = device.type == "cpu"
    if on_cpu:
        monkeypatch.setattr(probes, "current_stream", lambda tensor: Stream.current)
    side = Stream() if on_cpu else torch.Stream(device)
    with watching() as run:
        run.use_clock(Clock.OPTIMIZER)
        with side:
            x = torch.ones((8, 8) if on_cpu else (4096, 4096), device=device)
            for _ in range(20):
                x = x @ x / len(x)
            (-x).sqrt().nan_to_num()
        run.settle()
    assert [birth.place.op for birth in run.outcome.absorbed] == ["sqrt"]
    assert not on_cpu or side.waited == 1


def test_a_graph_is_captured_undisturbed(device, watching, monkeypatch):
    on_cpu, kind = device.type == "cpu", torch.cuda.CUDAGraph
    for name in ("capture_begin", "capture_end", "replay") if on_cpu else ():
        monkeypatch.setattr(kind, name, lambda graph: None)
    graph = None if on_cpu else kind()
    model, x = nn.Linear(3, 3).to(device), torch.ones(2, 3, device=device)
    with watching() as run, Stream() if on_cpu else torch.Stream(device):
        expected = model(x).square().sum()
        kind.capture_begin(graph)
        ops = run.outcome.ops
        found = model(x).square().sum()
        assert not run.deferred and run.outcome.ops == ops
        kind.capture_end(graph)
        kind.replay(graph)
        assert torch.allclose(found * 1, expected) and run.outcome.ops > ops
    assert ["CUDA graphs" in gap for gap in run.outcome.gaps] == [True]
