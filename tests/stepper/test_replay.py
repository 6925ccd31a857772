import tarfile
from pathlib import Path

import numpy as np
import pytest

import tensorstep as ts

DUMPS = Path(__file__).parents[1] / "tfdbg" / "data"


def session_on(path):
    return ts.Session(ts.Registry(), ts.open(path), script=[])


def after(session, line):
    response = session.execute(line)
    assert response.error is None
    return response.result


@pytest.fixture
def recorded(net, tmp_path):
    model = net.build()
    with ts.record(tmp_path / "net.tstep", values=True):
        net.train(model)
    return session_on(tmp_path / "net.tstep")


@pytest.fixture
def diverged(load, tmp_path):
    program = load("""
        import torch
        def main():
            w = torch.tensor([2.0, 9.0], requires_grad=True)
            optimizer = torch.optim.SGD([w], 2.0)
            for _ in range(9):
                loss = (w + 0).sqrt().mul(1).sum()
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
    """)
    with ts.record(tmp_path / "nan.tstep"):
        program.main()
    return session_on(tmp_path / "nan.tstep")


def test_the_same_commands_reach_the_same_ops_as_live(recorded, training, line):
    commands = ["step 3", "next", "next", "cont block/relu_", "cont tanh", "cont scope=head"]
    commands += ["finish", "cont phase=backward", "next", "next", f"cont {line('self.up(')}"]
    commands += [f"cont {line('self.up(')}", "cont op=addcdiv", "step -t 4"]
    run = training()
    after(recorded, "step")
    for command in commands:
        run.execute(command)
        live, replayed = run.execute("where").result, after(recorded, command)
        assert (replayed.name, replayed.step) == (live.name, live.step), command


def test_a_name_means_its_latest_execution_at_the_cursor(recorded):
    losses = [tensor.value() for tensor in recorded.trace.executions("mean")]
    after(recorded, "break mean")
    for command, step in (("cont", 0), ("cont", 1), ("cont", 2), ("rc", 1), ("back", 0)):
        after(recorded, command)
        assert after(recorded, "eval `mean:0`").value == losses[step]
    assert after(recorded, "lt").tensors[-1].name == "pow:0"


def test_back_undoes_step_and_stops_at_the_start(recorded):
    names = [after(recorded, "step").name for _ in range(9)]
    assert [after(recorded, "back").name for _ in range(8)] == names[-2::-1]
    assert after(recorded, "back 5").reasons == ["the start of the trace"]
    assert after(recorded, "step 9999").reasons == ["the end of the trace"]


def test_run_goes_by_steps(recorded):
    assert [after(recorded, line).step for line in ("run", "run -t 2")] == [0, 2]
    after(recorded, "rc")
    assert after(recorded, "run -f 'step == 1' --op_type_filter tanh").name == "tanh"


def test_from_a_bad_loss_back_to_where_it_began(diverged):
    bad = after(diverged, "cont sum if has_nan")
    birth = after(diverged, "reverse-cont")
    assert (birth.name, birth.step) == ("sqrt", bad.step)
    assert birth.operands[0].stats.min < 0
    fine = after(diverged, "reverse-cont sqrt if not has_inf_or_nan")
    assert (fine.name, fine.step) == ("sqrt", bad.step - 1)


def test_from_the_end_of_a_harmed_run(diverged):
    first = diverged.trace.find("has_nan")[0]
    position = after(diverged, "rc")
    assert (position.name, position.step) == ("sqrt", first.step)


@pytest.mark.parametrize(
    "line, cause",
    [
        ("cont tahn", "the nearest names are tanh"),
        ("rc tanh step=2", "no earlier op matches"),
        ("inject tanh:0 0", "a trace cannot be changed"),
        ("detach", "no running program"),
        ("rc --birth", "no NaN or Inf here"),
    ],
)
def test_what_cannot_be_done_leaves_the_cursor(recorded, line, cause):
    after(recorded, "cont pow")
    assert cause in recorded.execute(line).error
    assert after(recorded, "where").name == "pow"


def test_a_condition_that_needs_values_says_so(diverged):
    assert "could not be told" in diverged.execute("cont sqrt if value.sum() < 0").error


def test_a_breakpoint_that_fits_nothing_is_told_at_once(recorded):
    assert "the nearest names are tanh" in after(recorded, "break tahn").note


@pytest.mark.parametrize("dump", ["tf113_nan_step", "tf222_loop", "v2_full_tensor"])
def test_a_tfdbg_dump_can_be_stepped_through(tmp_path, dump):
    with tarfile.open(DUMPS / f"{dump}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    session = session_on(next(tmp_path.iterdir()))
    total, counts = len(session.trace.tensors), []
    while "the end of the trace" not in after(session, "step").reasons:
        counts.append(len(session.trace.tensors))
        str(session.render(after(session, "where")))
    assert np.all(np.diff(counts) > 0)
    assert counts[-1] == total
    assert any(node.current for node in after(session, "lsn").nodes)


def test_looking_back_from_after_an_op_begins_with_the_one_before(training):
    with training("tanh if max > -1") as run:
        run.cont()
        assert run.execute("reverse-cont").result.step == 0
    with training("tanh if max > -1") as run:
        assert run.execute("back").result.name != "tanh"
        assert run.execute("step").result.name == "tanh"
