import numpy as np
import pytest
import torch

import tensorstep as ts


def test_gradients_follow_the_injected_value():
    def loss(w):
        (w * 2).square().sum().backward()
        return w.grad

    run = ts.debug(loss, torch.ones(2, requires_grad=True), breakpoints=["pow"])
    run.inject("mul:0", np.array([3.0, 5.0]))
    assert run.value("mul:0").tolist() == [3, 5]
    run.cont()
    assert run.result.tolist() == [12, 20]


def test_a_gradient_and_a_parameter_can_be_replaced():
    def update(model):
        optimizer = torch.optim.SGD(model.parameters(), 1.0)
        model(torch.ones(1, 2)).sum().backward()
        optimizer.step()

    model = torch.nn.Linear(2, 1)
    run = ts.debug(update, model, breakpoints=["linear", "phase=optimizer"])
    run.inject("weight", [[10, 20]])
    run.cont()
    run.execute("inject weight.grad `weight.grad` * [1, 2]")
    run.cont()
    assert model.weight.tolist() == [[9, 18]]


def test_nothing_runs_twice(net, training):
    run = training("pow step=1")
    run.inject("head/linear:0", run.value("head/linear:0"))
    run.cont()
    assert run.result == net.train(net.build())
    assert run.outcome.gaps == ["head/linear:0 was replaced in step 1"]


@pytest.mark.parametrize("module", ["torch", "numpy"])
def test_an_operand_that_is_a_view_and_a_tensor_that_waits(load, module):
    program = load(f"""
        import {module} as xp
        def main():
            waiting = xp.ones((2, 2))
            square = xp.zeros((2, 2))
            return xp.negative(square.T) + waiting
    """)
    run = ts.debug(program.main, breakpoints=["op=neg.*"])
    run.inject("zeros:0", [[1, 2], [3, 4]])
    run.inject("ones:0", np.full((2, 2), 10))
    run.cont()
    assert run.result.tolist() == [[9, 7], [8, 6]]


def test_a_value_in_the_shape_of_the_view_that_the_op_reads():
    run = ts.debug(lambda: torch.zeros(2, 3)[1].neg(), breakpoints=["neg"])
    run.inject("zeros:0", [1, 2, 3])
    assert run.value("zeros:0").tolist() == [[0, 0, 0], [1, 2, 3]]
    run.cont()
    assert run.result.tolist() == [-1, -2, -3]


def test_a_numpy_scalar_operand(load):
    program = load("import numpy as np\ndef main(x):\n    return np.sqrt(x.sum())")
    run = ts.debug(program.main, -np.ones(2), breakpoints=["sqrt"])
    run.inject("sum:0", 9)
    run.cont()
    assert run.result == 3


def test_the_operand_of_an_in_place_op():
    run = ts.debug(lambda: (torch.ones(2) * 2).sqrt_(), breakpoints=["sqrt_"])
    run.inject("mul:0", [4, 9])
    run.cont()
    assert (run.value("mul:0").tolist(), run.result.tolist()) == ([4, 9], [2, 3])


def test_bfloat16_and_a_tensor_as_the_new_value():
    run = ts.debug(lambda: torch.ones(2, dtype=torch.bfloat16).neg(), breakpoints=["neg"])
    run.inject("ones:0", torch.tensor([1.5, 2.0], requires_grad=True))
    run.cont()
    assert run.result.tolist() == [-1.5, -2]


@pytest.mark.parametrize(
    "name, value, cause",
    [
        ("tanh:0", np.zeros(3), r"shape \[3, 4\], and the new value has shape \[3\]"),
        ("tanh:0", 0.0, r"np.full\(\(3, 4\), 0.0\)"),
        ("tanh:0", np.full((3, 4), "a"), "dtype float32, and the new value is text"),
        ("tanh:0", np.zeros((3, 4), complex), "dtype float32, and the new value is complex128"),
        ("tanh:0", np.full((3, 4), 1e300), "cannot hold 1e"),
        ("tanh:0", [[1], [1, 2]], "no array"),
        ("block/add:0", np.zeros((3, 4)), r"already been consumed by tanh at net.py:\d+"),
        ("block.up/linear:0", np.zeros((3, 4)), "already been consumed by block/relu_"),
        ("block.up.weight", np.zeros((4, 4)), "already been consumed by block.up/linear"),
        ("head/linear:0", np.zeros(3), r"head/linear:0 has shape \[3, 2\]"),
        ("tahn:0", np.zeros((3, 4)), "did you mean tanh:0"),
    ],
)
def test_a_refused_value_changes_nothing(net, training, name, value, cause):
    run = training("head/linear step=1")
    with pytest.raises(ts.TensorstepError, match=cause):
        run.inject(name, value)
    run.cont()
    assert run.result == net.train(net.build())


def test_integers_take_no_fractions_and_no_overflow():
    run = ts.debug(lambda: torch.ones(1, dtype=torch.int8).neg(), breakpoints=["neg"])
    for value, cause in (([0.5], "is float64"), ([300], "cannot hold 300")):
        with pytest.raises(ts.TensorstepError, match=cause):
            run.inject("ones:0", value)


def test_a_value_that_was_read_through_a_view_or_overwritten():
    def main():
        x, y = torch.ones(4), torch.full((2,), 2.0)
        x[:2].sum()
        y.zero_()
        return x.exp()

    run = ts.debug(main, breakpoints=["exp"])
    with pytest.raises(ts.TensorstepError, match="consumed by sum"):
        run.inject("ones:0", np.zeros(4))
    with pytest.raises(ts.TensorstepError, match="overwritten"):
        run.inject("full:0", np.zeros(2))


def test_elements_that_share_memory_are_left_as_they_were():
    shared = torch.ones(1).expand(3)
    run = ts.debug(torch.exp, shared, breakpoints=["exp"])
    with pytest.raises(ts.TensorstepError, match="share their memory"):
        run.inject("input:0", [1, 2, 3])
    assert shared.tolist() == [1, 1, 1]


def descend(w, shift):
    optimizer = torch.optim.SGD([w], 0.1)
    (w + shift).sqrt().detach().mul(w).sum().backward()
    optimizer.step()


def test_a_repaired_value_does_no_harm():
    w = torch.ones(2, requires_grad=True)
    run = ts.debug(descend, w, -2, breakpoints=["sum if has_nan", "mul"])
    run.execute("inject sqrt:0 np.nan_to_num(`sqrt:0`)")
    assert run.cont() is ts.FINISHED
    assert run.outcome.verdict is None


def test_a_spoilt_value_is_blamed_and_the_user_may_go_on():
    w = torch.ones(2, requires_grad=True)
    run = ts.debug(descend, w, 2, breakpoints=["sqrt"])
    run.inject("add:0", [np.nan, 1])
    assert run.cont() is ts.PAUSED
    assert run.outcome.verdict.culprit.tensor == "add:0"
    assert w.tolist() == [1, 1]
    run.inject(run.trace.tensors[-1].name, [1, 1])
    assert run.cont() is ts.FINISHED
    assert w.tolist() == pytest.approx([0.9, 0.9])
    with pytest.raises(ts.TensorstepError, match="has ended"):
        run.inject("add:0", [1, 1])


@pytest.mark.parametrize("by_command", [False, True])
def test_an_injection_at_the_op_itself_runs_it_first(by_command):
    weight = torch.arange(3.0, requires_grad=True)
    run = ts.debug(lambda: (weight * 2).square().sum().backward(), breakpoints=["mul"])
    for look in (lambda: run.value("mul"), lambda: run.execute("pt mul:0")):
        with pytest.raises(ts.TensorstepError, match="has not been made yet"):
            look()
    if by_command:
        assert run.execute("inject mul `mul:0` + 1").result.name == "mul:0"
    else:
        run.inject("mul", weight * 2 + 1)
    assert (run.value("mul").tolist(), run.step(), run.op) == ([1, 3, 5], ts.PAUSED, "pow")
    run.cont()
    assert weight.grad.tolist() == [4, 12, 20]


def test_an_injection_at_an_op_without_output_goes_no_further(capsys):
    run = ts.debug(lambda: torch.ones(1).item() + torch.zeros(1), breakpoints=["item"])
    run.execute("inject item 3")
    assert (run.op, "nothing was replaced" in capsys.readouterr().err) == ("zeros", True)


@pytest.mark.parametrize("library", [np, torch])
def test_a_variable_names_its_tensor(library):
    def main():
        whole = library.zeros(4)
        part = whole[1:3]
        library.exp(part)
        return whole

    run = ts.debug(main, breakpoints=["exp"])
    run.inject("part", [1, 2])
    run.cont()
    assert run.result.tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize("foreach", [False, True])
def test_injections_in_backward_and_in_the_optimizer_equal_a_plain_reference(net, foreach):
    reference = net.build()
    reference.head.bias.register_hook(torch.ones_like)

    def scale_gradient(module, operands):
        operands[0].register_hook(lambda gradient: gradient * 3)

    reference.head.register_forward_pre_hook(scale_gradient)
    net.train(reference, 1, foreach=foreach)
    model, places = net.build(), ["head/linear_backward.mm", "phase=optimizer"]
    run = ts.debug(net.train, model, 1, foreach=foreach, breakpoints=places)
    run.execute("inject head/linear_backward.mm `head/linear_backward.mm:0` * 3")
    run.cont()
    run.inject("head.bias.grad", torch.ones(2))
    assert run.cont() is ts.FINISHED
    for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
        assert torch.equal(ours, theirs)
        assert torch.equal(ours.grad, theirs.grad)


def test_a_bfloat16_tensor_is_injected_under_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        run = ts.debug(torch.nn.Linear(2, 2), torch.ones(1, 2), breakpoints=["linear"])
    new = torch.tensor([[0.1, 3]], dtype=torch.bfloat16)
    run.inject("linear", new)
    run.cont()
    assert torch.equal(run.result, new)
