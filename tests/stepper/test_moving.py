import numpy as np
import pytest
import torch

import tensorstep as ts


def after(run, command):
    run.execute(command)
    return run.execute("where").result


@pytest.mark.parametrize("options", [{}, {"foreach": True}])
def test_stepping_to_the_end_gives_bitwise_the_plain_results(net, options):
    expected = net.train(plain := net.build(), **options)
    random_state = torch.get_rng_state()
    run = ts.debug(net.train, model := net.build(), break_immediately=True, **options)
    phases = set()
    while run.state is ts.PAUSED:
        phases.add(run.execute("where").result.phase)
        run.step()
    assert phases >= {"forward", "backward", "optimizer"}
    assert run.result == expected
    assert all(map(torch.equal, model.parameters(), plain.parameters()))
    assert torch.equal(torch.get_rng_state(), random_state)


def test_stepping_numpy_gives_bitwise_the_plain_results(load):
    program = load("""
        import numpy as np
        def main():
            rng = np.random.default_rng(0)
            w = rng.normal(size=(3, 3))
            for _ in range(3):
                x = rng.normal(size=3)
                w -= 0.1 * np.outer(np.tanh(w @ x), x) / float(x.std())
                w[0] = w[1:].mean(0)
            return w
    """)
    run, count = ts.debug(program.main, break_immediately=True), 1
    while run.step() is ts.PAUSED:
        count += 1
    assert count >= 25
    assert run.result.tobytes() == program.main().tobytes()


def test_step_counts_ops(training):
    one_by_one = training()
    for _ in range(5):
        one_by_one.step()
    name = one_by_one.op
    one_by_one.close()
    assert after(training(), "step -t 5").name == name


def test_a_breakpoint_ends_a_long_step(training):
    run = training("block.up/linear", "tanh")
    run.execute("delete 1")
    assert after(run, "step 500").name == "tanh"


def test_next_goes_to_the_next_line(training, line):
    run = training("block.up/linear")
    run.execute("delete")
    lines = [f"net.py:{after(run, 'next').line}" for _ in range(5)]
    texts = ["self.drop(hidden)", "self.up(x)", "self.drop(hidden)", "self.head(", "loss = "]
    assert lines == [line(text) for text in texts]


def test_next_goes_back_through_the_lines_in_a_backward_pass(training, line):
    run = training("phase=backward step=0")
    run.execute("delete")
    lines = [f"net.py:{after(run, 'next').line}" for _ in range(2)]
    assert lines == [line("self.head("), line("self.drop(hidden)")]


def test_a_filter_that_fails_pauses_the_run(training):
    position = after(training(), "run -f 'value[9, 9] > 0'")
    assert "IndexError" in position.reasons[0]


def test_next_steps_over_calls(load):
    program = load("""
        import numpy as np
        def inner(x):
            return np.exp(x)
        def main(x):
            y = inner(x + 1) * 2
            return np.log(y)
    """)
    assert after(ts.debug(program.main, np.ones(2), break_immediately=True), "next").op == "log"


def test_finish_leaves_one_call_of_a_module(training):
    run = training("block/relu_")
    run.execute("delete")
    again = after(run, "finish")
    assert (again.name, again.execution) == ("block.up/linear", 1)
    assert [after(run, "finish").name for _ in range(3)] == ["block/relu_", "tanh", "pow"]


def test_finish_leaves_the_optimizer(training):
    run = training("phase=optimizer step=1")
    position = after(run, "finish")
    assert position.phase == "forward"
    assert position.step == 2


def test_cont_makes_its_target(training):
    run = training()
    assert after(run, "cont tanh:0").state == "after"
    assert np.allclose(run.value("tanh:0"), np.tanh(run.value("block/add:0")))
    assert after(run, "cont -b pow").state == "before"
    assert after(run, "cont phase=backward").phase == "backward"
    assert run.cont() is ts.FINISHED


def test_run_goes_by_training_steps(training):
    run = training(steps=8)
    assert [after(run, line).step for line in ("run", "run -t 3", "run")] == [0, 3, 4]
    made = [t for t in run.trace.tensors if t.step == 4 and t.site.role != "allocate"]
    assert {t.site.phase for t in made} == {"forward", "backward", "optimizer"}
    assert all(t.has_value for t in made if t.site.role != "variable")


def test_run_n_passes_breakpoints_once(training):
    run = training("tanh")
    assert after(run, "run -n -t 2").name is None
    assert (after(run, "run").name, run.run.step) == ("tanh", 2)


def test_run_until_a_filter_passes(training):
    run = training()
    assert after(run, "run -f 'step == 1' --op_type_filter tanh").name == "tanh"
    assert (
        after(run, "run -f 'size > 0' --node_name_filter head -fenn head/linear$").phase
        == "backward"
    )
    run.execute("run -f 'size > 0' --tensor_dtype_filter int")
    assert run.state is ts.FINISHED


def test_the_screen_shows_the_line_the_op_and_its_operands(training):
    screen = str(training("head/linear").display())
    for part in ("before head/linear", "return self.head(x.tanh())", "tanh:0", "float32[3, 4]"):
        assert part in screen
    assert "float32[4, 2] (a view of [2, 4])" in screen


def test_sorted_nodes_show_what_has_run_and_what_is_expected(training):
    run = training("head/linear step=1")
    run.inject("tanh:0", np.zeros((3, 4)))
    nodes = list(run.execute("lsn").result.nodes)
    at = next(number for number, node in enumerate(nodes) if node.current)
    assert [(node.name, node.marks) for node in nodes[at - 2 : at + 2]] == [
        ("block/add", "HU"),
        ("tanh", "HO"),
        ("head/linear", ""),
        ("pow", "?"),
    ]
    assert [node.number for node in run.execute("lsn -l 2 -u 4").result.nodes] == [2, 3]


def test_looking_back_in_a_live_program_changes_nothing(net, training):
    run = training("pow step=1")
    assert after(run, "back 2").name == "tanh"
    with pytest.raises(ts.TensorstepError, match="the past cannot be changed"):
        run.execute("inject tanh:0 np.zeros((3, 4))")
    assert (after(run, "cont").state, run.op) == ("before", "pow")
    run.cont()
    assert run.result == net.train(net.build())


@pytest.mark.parametrize(
    "line", ["step -t 0", "step x", "run -t -1", "run -n -f has_nan", "run -f no"]
)
def test_a_bad_command_leaves_the_program_paused(training, line):
    run = training("tanh")
    with pytest.raises(ts.TensorstepError):
        run.execute(line)
    assert run.op == "tanh"
