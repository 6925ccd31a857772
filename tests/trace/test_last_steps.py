"""`--keep-last`, and a trace that is read while it grows."""

import signal
import tracemalloc

import numpy as np
import pytest

import tensorstep as ts

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ENDLESS = """
    import ctypes, multiprocessing, os, signal, sys, threading, time, numpy as np
    how = os.environ["HOW"]
    def handler(number, frame):
        print("handled", flush=True)
        if how == "exits":
            os._exit(7)
    if how in ("exits", "goes on"):
        assert signal.signal(signal.SIGTERM, handler) is signal.SIG_DFL
        assert signal.getsignal(signal.SIGTERM) is handler
    if how == "ignores":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    x = np.zeros(3)
    for step in range(30):
        x = x + 1
        if step == 20 and how == "crashes":
            raise KeyError
        if step == 20 and how == "stuck":  # in C, as in a collective
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGTERM)).start()
            mutex = ctypes.create_string_buffer(64)
            for _ in range(2):
                ctypes.CDLL(None).pthread_mutex_lock(mutex)
        elif step == 20 and how == "has workers":
            (worker := multiprocessing.get_context("fork").Process(target=signal.pause)).start()
            time.sleep(0.1)
            worker.terminate()
            worker.join()
            time.sleep(1.5)
        elif step == 20:
            os.kill(os.getpid(), signal.SIGTERM)
"""


def count_up(steps, size=3):
    one, x = np.ones(size), np.zeros(size)
    for _ in range(steps):
        x = x + one
    return x


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tstep"


@pytest.mark.parametrize("size", [3, 50_000])
def test_the_last_steps_have_their_values_and_edges(path, size):
    with ts.record(path, values=True, keep_last=3):
        count_up(20, size)
    trace = ts.open(path)
    assert [(t.step, t.execution, t.value()[0]) for t in trace] == [
        (n, n, n + 1) for n in (17, 18, 19)
    ]
    first, second = trace.tensors[:2]
    assert second.inputs[0] == first and trace.outcome.steps == 20
    assert [(t.name, t.execution) for t in first.inputs] == [("add:0", 16), ("ones:0", 0)]
    with pytest.raises(ts.NotRecordedError, match="older than the steps"):
        first.inputs[0].value()
    assert "--keep-last" in trace.warnings[0] and [file.name for file in path.parent.iterdir()] == [
        "a.tstep"
    ]


def test_a_short_run_is_there_in_full(path):
    with ts.record(path, keep_last=5):
        count_up(2)
    trace = ts.open(path)
    assert (len(trace.tensors), trace.warnings) == (4, [])


def test_the_steps_before_harm_are_written_at_once_and_kept(path):
    import torch

    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], 0.01)
    with ts.record(path, values=True, keep_last=2):
        for step in range(12):
            (weight - 9 * (step == 5)).sqrt().backward()
            optimizer.step()
            if step == 5:
                at_harm = ts.open(path)
    for trace in (at_harm, ts.open(path)):
        assert {tensor.step for tensor in trace} == {4, 5}
        assert np.isnan(trace.at(trace.outcome.verdict.culprit).value()).all()


def test_steps_that_were_not_traced_do_not_count(path):
    import torch

    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], 0.01)
    with ts.record(path, keep_last=3, every=4):
        for _ in range(18):
            weight.sqrt().backward()
            optimizer.step()
    assert {tensor.step for tensor in ts.open(path)} == {8, 12, 16}


def test_memory_does_not_grow_with_the_run(tmp_path):
    def peak(steps):
        tracemalloc.start()
        with ts.record(tmp_path / f"{steps}.tstep", values=True, keep_last=2):
            count_up(steps, 100_000)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(200) < peak(10) + 4 * 800_000


def test_over_the_budget_the_oldest_values_go(path):
    with ts.record(path, values=True, keep_last=10, disk_budget=3 << 20) as run:
        count_up(20, 100_000)
    sums = ts.open(path).executions("add:0")
    assert [tensor.stats.max for tensor in sums] == list(range(11, 21))
    assert [tensor.value()[0] for tensor in sums if tensor.has_value] == [18, 19, 20]
    assert "oldest values are left out" in run.outcome.gaps[0]


@pytest.mark.parametrize(
    ("how", "status", "last"),
    [
        ("dies", -signal.SIGTERM, 20),
        ("stuck", -signal.SIGTERM, 20),
        ("exits", 7, 20),
        ("crashes", 1, 20),
        ("goes on", 0, 29),
        ("ignores", 0, 29),
        ("has workers", 0, 29),
    ],
)
def test_however_the_program_ends_its_last_steps_are_there(shell, monkeypatch, how, status, last):
    monkeypatch.setenv("HOW", how)
    ran = shell.run(ENDLESS, "-o", "a.tstep", "--keep-last", "2", "--record", "values")
    assert (ran.status, ran.out) == (status, "handled\n" * (how in ("exits", "goes on")))
    sums = ts.open(shell.folder / "a.tstep").executions("add:0")
    assert [(t.step, t.value()[0]) for t in sums] == [(last - 1, last), (last, last + 1)]
    if status == -signal.SIGTERM:
        assert ran.outcome["gaps"] == ["the program was ended by SIGTERM in step 20"]
    if how == "crashes":
        outcome = ts.open(shell.folder / "a.tstep").outcome
        assert outcome.gaps == ["the program was ended by KeyError in step 20"]


def test_sigterm_at_any_moment_of_a_recorded_block_leaves_whole_steps(killed):
    for trace in killed(signal.SIGTERM, keep_last=3):
        assert "SIGTERM" in trace.outcome.gaps[0] and len(trace.tensors) == 3
        assert all(t.value()[0] == t.step + 1 for t in trace.tensors[:2])


def test_signals_are_left_as_they_were_found(path):
    before = signal.signal, signal.getsignal(signal.SIGTERM)
    with ts.record(path, keep_last=1):
        count_up(2)
    assert (signal.signal, signal.getsignal(signal.SIGTERM)) == before
    assert signal.set_wakeup_fd(-1) == -1


def test_a_pause_sees_the_steps_that_are_held(shell):
    program = "import numpy as np\nx = np.zeros(3)\nfor _ in range(9):\n    x = x + 1\n"
    options = "-o a.tstep --keep-last 4 --record values --break step=7".split()
    ran = shell.run(program, *options, "-c", "pt add:0 -n 4")
    assert ran.status == 0 and "5.0  5.0  5.0" in ran.out


def test_a_growing_trace_opens_with_the_steps_so_far(tmp_path):
    opened = []
    with ts.record(tmp_path / "b.tstep"):
        count_up(1)
    with ts.record(tmp_path / "a.tstep", values=True) as run:
        x = np.zeros(3)
        for _ in range(4):
            x = x + 1
            opened.append((run.step, ts.open(tmp_path / "a.tstep"), ts.open(tmp_path)))
    for step, trace, folder in opened[1:]:
        assert [t.value()[0] for t in trace.executions("add:0")] == list(range(1, step + 1))
        assert len(folder.executions("a:add:0")) == step and "still going" in trace.warnings[0]
