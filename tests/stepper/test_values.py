"""What a pause shows of the step so far: each value as its op made it, or none."""

from collections import Counter

import numpy as np
import pytest
import torch

import tensorstep as ts


@pytest.mark.parametrize(
    "spec", ["pow", "op=addcdiv step=1", "phase=optimizer step=3", "pow step=4"]
)
def test_values_are_those_that_a_recording_holds(net, training, tmp_path, spec):
    model = net.build()
    with ts.record(tmp_path / "all.tstep", values=True):
        net.train(model, 5)
    recorded = ts.open(tmp_path / "all.tstep")
    run = training(spec, steps=5)
    earlier = Counter()
    for tensor in run.trace.tensors:
        if not ts.is_naming(tensor.site):
            assert tensor.has_value or tensor.step < run.run.step, tensor
            twins = [t for t in recorded.executions(tensor.name) if t.step == tensor.step]
            twin = twins[earlier[tensor.name, tensor.step]]
            earlier[tensor.name, tensor.step] += 1
            assert not tensor.has_value or np.array_equal(tensor.value(), twin.value()), tensor


@pytest.mark.parametrize("module", ["torch", "numpy"])
def test_a_value_outlives_writes_into_it_and_its_views(load, module):
    program = load(f"""
        import {module} as xp
        def main():
            x = xp.ones(4) * 2
            x[1:3] += 1
            x *= 10
            return xp.exp(x)
    """)
    run = ts.debug(program.main, breakpoints=["exp"])
    values = [tensor.value().tolist() for tensor in run.trace.tensors]
    assert [2, 2, 2, 2] in values
    assert [3, 3] in values
    assert values[-1] == [20, 30, 30, 20]


def test_a_write_through_numpy_never_shows_as_the_ops_value(load):
    program = load("""
        import numpy as np, torch
        def main():
            source = np.ones(2)
            shared = torch.from_numpy(source)
            doubled = shared * 2
            source[:] = 7
            doubled.numpy()[:] = 7
            return torch.zeros(1).exp()
    """)
    run = ts.debug(program.main, breakpoints=["exp"])
    assert run.value("input:0").tolist() == [1, 1]
    with pytest.raises(ts.NotRecordedError, match="may have written into it"):
        run.value("mul:0")


def test_the_oldest_values_make_room(load):
    program = load("""
        import torch
        def main():
            return torch.ones(1000).exp().sin().cos().tanh()
    """)
    run = ts.debug(program.main, breakpoints=["tanh"], memory_budget=9000)
    assert [tensor.has_value for tensor in run.trace.tensors] == [False, False, True, True]
    assert "memory budget of 8.789 KiB" in str(run.execute("lt").document)


def test_only_two_steps_are_held(training):
    run = training("pow", steps=9)
    for _ in range(8):
        run.cont()
    steps = {t.step for t in run.trace.executions("tanh") if t.has_value}
    assert {7, 8} <= steps <= {6, 7, 8}


def test_values_survive_the_end_and_what_the_caller_does_to_the_result():
    run = ts.debug(lambda: torch.ones(2) * 3)
    run.result.zero_()
    assert run.value("mul:0").tolist() == [3, 3]


def test_the_evaluator_sees_the_programs_variables(training):
    assert training("pow step=2").execute("eval len(losses)").result.value == 2
