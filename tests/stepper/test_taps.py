import numpy as np
import pytest
import torch

import tensorstep as ts


def collect(context, value):
    context.seen = [*getattr(context, "seen", []), (context.name, context.step, value)]


def test_a_tap_sees_each_value_with_a_lasting_context(net):
    with ts.watch():
        tap = ts.tap("mean", collect)
        losses = net.train(net.build())
    assert tap.context.seen == [("mean:0", step, loss) for step, loss in enumerate(losses)]
    assert losses == net.train(net.build())


def test_a_returned_array_replaces_the_value_and_its_gradient():
    w = torch.ones(2, requires_grad=True)
    with ts.tap("mul", lambda context, value: value + np.arange(2)):
        (w * 2).square().sum().backward()
    assert w.grad.tolist() == [8, 12]
    assert (w * 2).tolist() == [2, 2]


def test_changing_the_argument_changes_nothing():
    with ts.tap("ones", lambda context, value: value.fill(5)):
        assert torch.ones(1).item() == 1


def test_numpy_ops_in_the_block_itself():
    with np.errstate(invalid="ignore"), ts.tap("op=sqrt if has_nan", lambda c, v: np.nan_to_num(v)):
        roots = np.sqrt(np.array([-1.0, 4.0]))
    assert roots.tolist() == [0, 2]


def test_a_tap_that_was_set_before_joins_the_next_run(net, training, capsys):
    tap = ts.tap("tanh step=1:", collect)
    assert training("pow step=0").cont() is ts.FINISHED
    assert [step for _, step, _ in tap.context.seen] == [1, 2]
    assert capsys.readouterr().err == ""


def test_a_tap_serves_a_run_within_its_own():
    with ts.watch():
        tap = ts.tap("ones", collect)
        with ts.watch():
            torch.ones(1)
        tap.remove()
        torch.ones(1)
    assert len(tap.context.seen) == 1


def test_the_trace_holds_what_the_program_went_on_with(tmp_path):
    with ts.record(tmp_path / "a.tstep", values=True):
        ts.tap("log", lambda context, value: np.zeros(2))
        torch.zeros(2).log()
    tensor = ts.open(tmp_path / "a.tstep")["log:0"]
    assert (tensor.kinds, tensor.stats.neg_inf, tensor.value().tolist()) == (0, 0, [0, 0])


@pytest.mark.parametrize(
    "function, cause", [(lambda c, v: 1 / 0, "ZeroDivisionError"), (lambda c, v: [1], "shape [2]")]
)
def test_a_tap_that_fails_is_reported_and_the_program_goes_on(capsys, function, cause):
    with ts.tap("ones", function):
        assert torch.ones(2).tolist() == [1, 1]
    assert cause in capsys.readouterr().err


def test_a_tap_that_never_matched_is_reported(capsys):
    with ts.tap("onse", collect):
        torch.ones(1)
    assert "never matched: the nearest names are ones" in capsys.readouterr().err


@pytest.mark.parametrize("pattern, function", [("(", collect), ("ones", 3), ("x if nope", collect)])
def test_a_bad_tap_is_refused(pattern, function):
    with pytest.raises(ts.TensorstepError):
        ts.tap(pattern, function)


def test_a_context_also_takes_items():
    def count(context, value):
        context["count"] = context.get("count", 0) + 1
        context.setdefault("values", []).append(value.item())

    with ts.tap("op=ones", count) as tap:
        torch.ones(1), torch.ones(1)
    assert (tap.context.count, tap.context["values"], "x" in tap.context) == (2, [1, 1], False)


@pytest.mark.parametrize("draw", ["hist", "plot"])
def test_what_pyplot_returns_replaces_nothing(tmp_path, monkeypatch, capsys, draw):
    from matplotlib import pyplot

    monkeypatch.chdir(tmp_path)
    with ts.tap("ones", lambda context, value: getattr(pyplot, draw)(value)):
        assert torch.ones(2).tolist() == [1, 1]
    assert "failed" not in capsys.readouterr().err
    assert len(list(tmp_path.rglob("*.png"))) == 1
