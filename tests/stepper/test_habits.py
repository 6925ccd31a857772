"""What someone who knows pdb, and not the manual, types first."""

import numpy as np
import pytest
import torch

import tensorstep as ts


def pauses(run):
    ops = []
    while run.state is ts.PAUSED:
        ops.append(run.op)
        run.cont()
    return ops


@pytest.mark.parametrize(
    "spec, ops",
    [
        ("linear", ["block.up/linear", "block.up/linear", "head/linear"]),
        ("relu", ["block/relu_", "block/relu_"]),
        ("head", ["head/linear"]),
        ("block", ["block.up/linear", "block.up/linear"]),
        ("head phase=backward", ["head/linear_backward.mm"]),
    ],
)
def test_a_bare_word_is_also_a_type_of_op_or_a_module(net, spec, ops):
    assert pauses(ts.debug(net.train, net.build(), 1, breakpoints=[spec])) == ops


def test_a_module_is_entered_alike_on_a_trace(net, tmp_path):
    with ts.record(tmp_path / "a.tstep"):
        net.train(net.build(), 2)
    session = ts.Session(ts.Registry(), ts.open(tmp_path / "a.tstep"))
    session.execute("break block")
    hits = [session.execute("cont").result for _ in range(3)]
    assert [(hit.name, hit.step) for hit in hits] == [("block.up/linear", n) for n in (0, 0, 1)]


def test_outside_modules_a_bare_word_is_one_name():
    assert pauses(ts.debug(lambda: torch.ones(1).log().log(), breakpoints=["log"])) == ["log"]


def test_a_number_is_a_line_of_the_current_file(training, line):
    run = training("block/relu_")
    run.execute("delete")
    run.execute(f"until {line('x.tanh()').partition(':')[2]}")
    assert run.op == "tanh"
    run.execute(f"b {line('self.drop(hidden)').partition(':')[2]} step=2")
    run.cont()
    assert (run.op.startswith("block.drop/"), run.run.step) == (True, 2)


def test_list_shows_the_lines_around(training):
    rows = str(training("tanh").execute("list").document).splitlines()
    assert len(rows) == 11
    assert rows[5].startswith(">") and "x.tanh()" in rows[5]


def test_step_after_stays_with_the_op(training):
    run = training("tanh")
    run.execute("step -a")
    assert (run.op, run.value("tanh").shape) == ("tanh", (3, 4))
    run.execute("step -a")
    assert (run.op, run.value("head/linear").shape) == ("head/linear", (3, 2))


def test_numpy_pauses_before_ops_that_read_no_array():
    def main():
        rng = np.random.default_rng(0)
        return rng.normal() + np.zeros(2) + rng.normal(0, 1, 2)

    run, seen = ts.debug(main, break_immediately=True), []
    while run.state is ts.PAUSED:
        seen.append((run.execute("where").result.state, run.op))
        run.step()
    assert seen == [("before", op) for op in ("zeros", "add", "normal", "add_1")]
    assert run.result.tolist() == main().tolist()


def test_a_foreach_op_is_one_step(net):
    run = ts.debug(net.train, net.build(), 1, foreach=True, breakpoints=["op=foreach_lerp"])
    assert pauses(run) == ["foreach_lerp_"]
