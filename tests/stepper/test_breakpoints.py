import numpy as np
import pytest

import tensorstep as ts


def here(run):
    return run.execute("where").result


def stops(run):
    """The name and step of each pause from here to the end."""
    found = []
    while run.state is ts.PAUSED:
        found.append((here(run).name, here(run).step))
        run.cont()
    return found


@pytest.mark.parametrize(
    "spec, expected",
    [
        ("head/linear", [("head/linear", step) for step in range(3)]),
        ("head/linear:0 step=1", [("head/linear", 1)]),
        ("head/linear step=1:", [("head/linear", 1), ("head/linear", 2)]),
        ("(block.up|head)/linear: step=2", [("block.up/linear", 2)] * 2 + [("head/linear", 2)]),
        ("op=relu step=0", [("block/relu_", 0)] * 2),
        ("op=tanh_backward step=2", [("tanh_backward", 2)]),
        ("scope=head", [("head/linear", step) for step in range(3)]),
        ("scope=head phase=backward step=0", [("head/linear_backward.mm", 0)]),
        ("step=2", [("item_1", 2)]),
        ("head.weight.grad step=1", [("head.weight.grad", 1)]),
    ],
)
def test_a_spec_pauses_where_it_says(training, spec, expected):
    assert stops(training(spec)) == expected


def test_a_line_pauses_once_each_time_that_it_runs(training, line):
    assert stops(training(line("self.up(x)") + " step=1")) == [("block.up/linear", 1)] * 2


def test_a_line_whose_ops_are_in_a_call(training, line):
    assert stops(training(line("self.block(x)"))) == [("block.up/linear", n) for n in range(3)]


def test_a_loop_of_one_line_pauses_at_each_turn(load):
    program = load("""
        import numpy as np
        def main(x):
            for _ in range(1):
                for _ in range(3):
                    x = np.sqrt(x + 1)
    """)
    run = ts.debug(program.main, np.ones(2), breakpoints=["program.py:5"])
    assert stops(run) == [("add", 0)] * 3


def test_the_optimizer_is_reached_in_late_steps_too(training):
    run = training("op=addcdiv step=5", steps=7)
    assert (here(run).phase, here(run).step) == ("optimizer", 5)
    run.close()
    assert len(stops(training("op=addcdiv", steps=5))) == 4 * 5


def test_the_optimizer_is_not_traced_for_a_breakpoint_outside_it(training):
    run = training("head/linear step=5", steps=6)
    traced = {t.step for t in run.trace.tensors if t.op == "addcdiv_"}
    assert traced == {0, 1}


def test_a_breakpoint_pauses_before_its_op_and_a_condition_after(training):
    assert here(training("head/linear")).state == "before"
    run = training("head/linear if step == 1 and max > -9")
    assert (here(run).state, here(run).step) == ("after", 1)


@pytest.mark.parametrize(
    "condition, step",
    [("has_inf_or_nan", 3), ("min < 1.5", 2), ("(value == 2).all()", 1), ("turn == 2", 2),
     ("(`sub:0` < 1).all()", 3)],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore:invalid value")
def test_conditions(load, condition, step):
    program = load("""
        import numpy as np
        def main():
            for turn, x in enumerate(np.array([[10.0], [5.0], [2.0], [0.0]])):
                np.sqrt(x - 1)
    """)
    assert stops(ts.debug(program.main, breakpoints=[f"sqrt if {condition}"]))[0] == ("sqrt", step)


def test_a_condition_that_fails_pauses_and_says_so(training):
    assert "no variable named 'maxx'" in str(training("head/linear if maxx > 1").display())


def test_an_op_without_operands_is_not_missed(load):
    program = load("import numpy as np\ndef main():\n    return np.arange(3.0) + 1")
    run = ts.debug(program.main, breakpoints=["arange"])
    run.inject("arange:0", [5, 5, 5])
    run.cont()
    assert run.result.tolist() == [6, 6, 6]


def test_list_disable_enable_and_delete(training):
    run = training("tanh", "head/linear")
    run.execute("disable 2")
    run.cont()
    assert (run.op, here(run).step) == ("tanh", 1)
    rows = run.execute("breakpoints").result.breakpoints
    assert [(r.number, r.enabled, r.hits) for r in rows] == [(1, True, 2), (2, False, 0)]
    run.execute("enable 2")
    run.execute("delete 1")
    run.execute("break -t pow")
    assert stops(run)[1:] == [("head/linear", 1), ("pow", 1), ("head/linear", 2)]
    with pytest.raises(ts.TensorstepError, match="no breakpoint 1; there are: 2"):
        run.execute("delete 1")


def test_two_breakpoints_on_one_op_pause_once(training):
    run = training("tanh step=0", "op=tanh step=0")
    assert len(here(run).reasons) == 2
    assert stops(run) == [("tanh", 0)]


def test_a_plugin_sets_breakpoints(net):
    class Plugin:
        @ts.hookimpl
        def tensorstep_insert_watches(self):
            return [ts.Breakpoint("tanh step=1"), ts.Watch("head/linear:", pause=True)]

    seen = []

    def frontend(session):
        seen.append(session.execute("where").result.name)
        assert session.execute("pt block/add").error is None
        if len(seen) == 2:
            session.execute("delete 2")
        session.execute("cont")

    registry = ts.Registry()
    registry.register(Plugin(), "plugin")
    run = ts.Run(registry, ts.Settings(frontend=frontend, attended=True))
    run.start(None)
    net.train(net.build())
    run.finish()
    assert (seen, run.outcome.gaps) == (["head/linear", "tanh"], [])


@pytest.mark.parametrize(
    "spec, hint",
    [
        ("head/liner", "head/linear"),
        ("rellu", "block/relu_"),
        ("op=tahn", "tanh"),
        ("scope=blok", "block"),
        ("net.py:1", "the nearest lines with ops are net.py:"),
        ("nett.py:12", "ops ran in net.py"),
        ("step=9", "the last step was 2"),
        ("tanh if has_nan", "its condition never held"),
        ("tanh phase=optimizer", "no op fits all of it"),
    ],
)
def test_a_breakpoint_that_never_matched_is_reported(training, capsys, spec, hint):
    assert training(spec).state is ts.FINISHED
    report = capsys.readouterr().err
    assert f"{spec!r} never matched" in report
    assert hint in report.partition("never matched")[2]


@pytest.mark.parametrize(
    "spec, cause",
    [
        ("", "lacks a place"),
        ("tanh if", "lacks a place or a condition"),
        ("*/tanh", "bad regular expression"),
        ("step=x", "step= takes a number"),
        ("step=3:3", "holds no step"),
        ("phase=back", "did you mean backward"),
        ("scop=head", "did you mean scope"),
        ("net.py:0", "from 1"),
        ("tanh head", "more than one name"),
        ("tanh if has_nann", "did you mean has_nan"),
        ("tanh if max >", "cannot read"),
    ],
)
def test_a_bad_spec_is_refused_before_the_program_starts(spec, cause):
    started = []
    with pytest.raises(ts.TensorstepError, match=cause):
        ts.debug(started.append, 1, breakpoints=[spec])
    assert not started
