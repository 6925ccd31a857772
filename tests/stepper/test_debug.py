import gc
import threading
import weakref

import numpy as np
import pytest
import torch

import tensorstep as ts


def is_untouched():
    """Whether no thread, mode or patch is left."""
    threads = [thread.name for thread in threading.enumerate()]
    is_patched = hasattr(torch.nn.Module.__call__, "__wrapped__")
    return not (is_patched or "tensorstep-debug" in threads or torch._C._len_torch_dispatch_stack())


def test_it_returns_while_paused():
    run = ts.debug(torch.add, torch.ones(2), 1, alpha=2, break_immediately=True)
    assert (run.state, run.result, run.op) == (ts.PAUSED, None, "add")
    assert (torch.nn.Linear(1, 1)(torch.ones(1)) * np.nan).isnan()  # the caller is not watched
    assert run.step() is ts.FINISHED
    assert (run.result.tolist(), run.outcome.gaps) == ([3, 3], [])
    assert run.cont() is ts.FINISHED
    assert is_untouched()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_the_callers_modes_are_in_force(mode):
    model, x = torch.nn.Linear(2, 2), torch.ones(1, 2)
    with mode(), torch.autocast("cpu", torch.bfloat16):
        expected, run = model(x), ts.debug(model, x, break_immediately=True)
    run.cont()
    assert (run.result.dtype, run.result.requires_grad) == (torch.bfloat16, expected.requires_grad)
    assert torch.equal(run.result, expected)


def test_the_programs_error_reaches_the_caller():
    run = ts.debug(lambda: torch.ones(2) @ torch.ones(3), break_immediately=True)
    with pytest.raises(RuntimeError, match="size"):
        run.cont()
    assert run.state is ts.FINISHED
    assert is_untouched()


@pytest.mark.parametrize("spec", ["tanh", "phase=backward", "phase=optimizer"])
def test_closing_leaves_nothing_behind(training, spec):
    with training(spec) as run:
        assert not is_untouched()
    run.close()
    assert (run.state, run.result) == (ts.FINISHED, None)
    assert is_untouched()


def test_abandoning_leaves_nothing_behind(training):
    training("phase=backward")
    gc.collect()
    assert is_untouched()


def test_closing_runs_clean_up_and_defeats_a_bare_except():
    events = []

    def stubborn():
        try:
            try:
                torch.ones(1)
            finally:
                events.append(torch.zeros(1).item())
        except BaseException:
            events.append("caught")
        events.append(torch.ones(1))

    ts.debug(stubborn, break_immediately=True).close()
    assert events == [0, "caught"]


def test_a_second_run_closes_the_first(training, capsys):
    first, second = training("tanh"), training("pow")
    assert (first.state, second.op) == (ts.FINISHED, "pow")
    assert "was closed" in capsys.readouterr().err
    with pytest.raises(ts.TensorstepError, match="close the run"), ts.watch():
        pass


def test_within_a_watched_block(training):
    with ts.watch() as outer:
        assert training("tanh step=0").cont() is ts.FINISHED
        left = training("tanh")
    assert (left.state, outer.finished) == (ts.FINISHED, True)
    assert is_untouched()


def test_a_backend_that_only_observes_is_refused_by_name(capsys):
    class Observer(ts.Tracer):
        can_pause = False

        def detach(self):
            pass

    def main():
        run = ts.Run.current
        run.tracers["batch"] = Observer()
        site = run.sites.op("made", ts.Role.MIX, (), None)
        record = run.record(site, 0, (), ("float64", (1,), "cpu"))
        record.array = np.ones(1)
        run.after(ts.Op(site, (), [ts.Value(record)]))

    run = ts.debug(main, breakpoints=["made"])
    assert run.value("made:0") == 1
    with pytest.raises(ts.TensorstepError, match="only observes"):
        run.inject("made:0", [2])
    run.cont()
    assert "the batch backend only observes" in capsys.readouterr().err


def test_detach_lets_it_finish(net, training):
    run = training("phase=backward")
    run.execute("detach")
    assert run.result == net.train(net.build())
    assert run.outcome.ops < 30


def test_python_exits_while_it_is_paused(shell):
    source = "import numpy as np, tensorstep as ts\n"
    source += "run = ts.debug(lambda: np.ones(2) + 1, breakpoints='add'); print(run.op)"
    ran = shell.python("-c", source)
    assert (ran.status, ran.out, ran.err) == (0, "add\n", "")


def test_a_model_does_not_keep_its_finished_run_alive(net):
    net.train(model := net.build(), 1)  # a module that torch imports late would keep our patches
    run = ts.debug(net.train, model, breakpoints=["head step=2", "op=never"])
    run.cont()
    kept = [weakref.ref(r.array) for r in run.run.window if r.array is not None]
    references = [weakref.ref(run.run), *kept]
    del run
    gc.collect()
    assert kept
    assert [reference() for reference in references if reference() is not None] == []
