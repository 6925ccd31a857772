"""ts.guard on PyTorch. The line that is to blame is marked `# culprit`."""

import copy
import gc
import linecache
import logging
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim.optimizer import _global_optimizer_pre_hooks

import tensorstep as ts

pytestmark = pytest.mark.usefixtures("small_heap")


def model_and_optimizer(kind=torch.optim.AdamW, **options):
    torch.manual_seed(0), random.seed(0), np.random.seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 1))
    return model, kind(model.parameters(), **{"lr": 0.01} | options)


def batches(count, bad=()):
    generator = torch.Generator().manual_seed(1)
    made = [torch.rand(6, 4, generator=generator) + 0.1 for _ in range(count)]
    for index in bad:
        made[index][2, 1] = -1
    return made


def loss_of(model, x):
    return model(x.log()).square().mean()  # culprit


def harm_of(action):
    with pytest.raises(ts.HarmError) as caught:
        action()
    return caught.value


def assert_blames(error, op, step, harm="loss", phase="forward"):
    place = error.verdict.culprit
    assert place, str(error)
    assert (place.op, place.step, place.phase, error.verdict.harm) == (op, step, phase, harm)
    assert error.verdict.step == step
    assert "# culprit" in linecache.getline(__file__, place.line), str(error)


def is_finite(model):
    return all(tensor.isfinite().all() for tensor in model.state_dict().values())


def whole_step(model, optimizer, scheduler=None):
    def step(x):
        optimizer.zero_grad()
        loss = loss_of(model, x)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        if scheduler:
            scheduler.step()
        return loss.item()

    return step


def test_a_healthy_run_is_bitwise_the_same():
    def train(wrap):
        model, optimizer = model_and_optimizer()
        step = wrap(whole_step(model, optimizer))
        return [step(x) for x in batches(6)], model.state_dict(), torch.rand(1).item()

    (losses, state, drawn), plain = train(ts.guard), train(lambda step: step)
    assert (losses, drawn) == (plain[0], plain[2])
    assert all(torch.equal(state[name], plain[1][name]) for name in state)


def test_training_goes_on_after_a_caught_error_as_if_the_batch_had_been_skipped():
    def train(wrap):
        model, optimizer = model_and_optimizer()
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        step, seen = wrap(whole_step(model, optimizer, scheduler)), []
        for index, x in enumerate(batches(6, bad=[3])):
            if index != 3:
                seen.append(step(x))
            elif wrap is ts.guard:
                assert_blames(harm_of(lambda: step(x)), "log", 3)  # noqa: B023
            else:
                nn.Dropout(0.3)(torch.ones(6, 8))  # the generator moves on
        return seen, [tensor.tolist() for tensor in model.state_dict().values()]

    assert train(ts.guard) == train(lambda step: step)


@pytest.mark.parametrize("bad", [0, 2])
def test_a_function_without_the_update_raises_from_its_call(bad):
    model, optimizer = model_and_optimizer()
    step = ts.guard(lambda x: loss_of(model, x).backward())
    data = batches(3, bad=[bad])
    for x in data[:bad]:
        step(x), optimizer.step(), optimizer.zero_grad()
    with pytest.raises(ts.HarmError) as caught:
        step(data[bad])
    assert_blames(caught.value, "log", bad)
    assert is_finite(model) and all(p.grad is None for p in model.parameters())


@pytest.mark.parametrize("inside", [False, True])
def test_the_fault_is_in_an_earlier_micro_batch(inside):
    model, optimizer = model_and_optimizer()

    def update():
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    @ts.guard
    def step(x, last):
        (loss_of(model, x) / 4).backward()
        if last and inside:
            update()

    def train():
        for index, x in enumerate(batches(12, bad=[9])):
            step(x, index % 4 == 3)
            if index % 4 == 3 and not inside:
                update()

    assert_blames(harm_of(train), "log", 2)
    assert is_finite(model)


@pytest.mark.parametrize("where", ["inside", "outside", "by the caller"])
def test_a_gradient_is_born_in_the_backward_pass(where):
    model, optimizer = model_and_optimizer()

    @ts.guard
    def step(x, scale):
        loss = (model(x).square().sum() * scale).sqrt()  # culprit
        if where != "by the caller":
            loss.backward()
        if where == "inside":
            optimizer.step()
        return loss

    def train():
        for index, x in enumerate(batches(4)):
            optimizer.zero_grad()
            loss = step(x, float(index != 2))
            if where == "by the caller":
                loss.backward()
            if where != "inside":
                optimizer.step()

    assert_blames(harm_of(train), "sqrt_backward.div", 2, "parameter", "backward")
    assert is_finite(model)


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("fused", [False, True])
def test_a_scaler_may_skip_steps_but_not_for_ever(inside, fused):
    torch.manual_seed(0)
    model = nn.Linear(4, 1)
    optimizer = torch.optim.Adam(model.parameters(), fused=fused)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**24)

    def update():
        scaler.step(optimizer), scaler.update(), optimizer.zero_grad()

    @ts.guard
    def step(x):
        with torch.autocast("cpu", torch.float16):
            loss = loss_of(model, x).float()
        scaler.scale(loss).backward()
        if inside:
            update()

    def train(data):
        for x in data:
            step(x)
            inside or update()

    train(batches(20, bad=[15]))
    assert scaler.get_scale() < 2**20
    error = harm_of(lambda: train(batches(60, bad=range(60))))
    assert "stalled" in str(error) and error.verdict.step == 69
    assert error.verdict.culprit.op == "log" and is_finite(model)


@pytest.mark.parametrize("style", ["before backward", "after backward", "caller", "cleaning"])
def test_a_batch_that_the_program_deals_with_is_no_harm(style):
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    @ts.guard
    def step(x):
        optimizer.zero_grad()
        loss = loss_of(model, x)
        if style == "before backward" and not loss.isfinite():
            return loss
        loss.backward()
        for parameter in model.parameters() if style == "cleaning" else ():
            parameter.grad.nan_to_num_()
        if style == "cleaning" or loss.isfinite():
            optimizer.step()
        return loss

    @ts.guard
    def gradients(x):
        optimizer.zero_grad()
        (loss := loss_of(model, x)).backward()
        return loss

    for x in batches(6, bad=[0, 3]):
        if style != "caller":
            step(x)
        elif gradients(x).isfinite():
            optimizer.step()
    assert is_finite(model)


@pytest.mark.parametrize("inside", [False, True])
def test_a_nan_is_born_in_the_optimizer(inside):
    model = nn.Linear(4, 1)
    optimizer = torch.optim.Adam(model.parameters(), eps=0)
    weight = model.weight.tolist()

    @ts.guard
    def step(x):
        model(x).sum().backward()
        if inside:
            optimizer.step()  # culprit

    def train():
        step(torch.tensor([[1.0, 0, 1, 1]]))
        optimizer.step()  # culprit

    error = harm_of(train)
    assert_blames(error, "Adam.step", 0, "parameter", "optimizer")
    assert "weight" in error.verdict.headline and "taken back" in str(error)
    assert model.weight.tolist() == weight and not optimizer.state


def test_an_update_that_could_not_be_foreseen_is_said_to_be_applied():
    model, optimizer = model_and_optimizer()
    step = ts.guard(whole_step(model, optimizer))
    step(batches(1)[0])
    optimizer.state[model[0].weight]["exp_avg_sq"].fill_(-1e9)
    assert "has been applied" in str(harm_of(lambda: step(batches(1)[0])))
    assert not is_finite(model)


def test_adams_state_overflows():
    model = nn.Linear(4, 1)
    optimizer = torch.optim.Adam(model.parameters())

    @ts.guard
    def step(scale):
        optimizer.zero_grad()
        (model(torch.ones(1, 4)).sum() * scale).backward()
        optimizer.step()  # culprit

    step(1.0)
    error = harm_of(lambda: step(1e25))
    assert_blames(error, "Adam.step", 1, "state", "optimizer")
    assert "weight.exp_avg_sq" in error.verdict.headline
    assert optimizer.state[model.weight]["exp_avg_sq"].isfinite().all()


class Signed(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter -= 0.1 * (parameter.grad / parameter.grad.abs())  # culprit


def test_the_users_own_optimizer_is_traced_and_taken_back():
    model = nn.Linear(2, 1)
    optimizer = Signed(model.parameters(), {})

    @ts.guard
    def step(x):
        optimizer.zero_grad(), model(x).sum().backward(), optimizer.step()

    step(torch.ones(1, 2))
    before = model.weight.tolist()
    error = harm_of(lambda: step(torch.tensor([[1.0, 0]])))
    assert_blames(error, "div", 1, "parameter", "optimizer")
    assert model.weight.tolist() == before


def test_a_manual_update_is_taken_back():
    weight = torch.ones(4, requires_grad=True)

    @ts.guard
    def step(x):
        weight.grad = None
        (weight * x.log()).square().mean().backward()  # culprit
        weight.data -= 0.01 * weight.grad

    data = batches(6, bad=[5])
    for x in data[:5]:
        step(x)
    before = weight.tolist()
    assert_blames(harm_of(lambda: step(data[5])), "log", 5)
    assert weight.tolist() == before


@pytest.mark.parametrize("source", ["torch", "numpy", "python", "generators"])
def test_random_numbers_come_again(source):
    model, optimizer = model_and_optimizer()
    own = torch.Generator().manual_seed(0), np.random.default_rng(0), random.Random(0)
    draws = {
        "torch": lambda: nn.functional.dropout(torch.ones(()), 0.03).item(),
        "numpy": lambda: float(np.random.rand() > 0.03),
        "python": lambda: float(random.random() > 0.03),
        "generators": lambda: float(
            torch.rand((), generator=own[0]).item() + own[1].random() + own[2].random() > 0.5
        ),
    }

    @ts.guard
    def step(x):
        optimizer.zero_grad()
        (model(x).square().mean() / draws[source]()).backward()  # culprit
        optimizer.step()

    error = harm_of(lambda: [step(x) for x in batches(400)])
    assert_blames(error, "div", error.verdict.step)
    assert "not reproduced" not in str(error)


def test_an_argument_that_is_written_in_place_is_put_back():
    model, optimizer = model_and_optimizer()

    @ts.guard
    def step(batch):
        x = batch.pop("x")
        x -= 1
        model(x.sqrt_()).sum().backward()  # culprit
        optimizer.step()

    x = torch.full((6, 4), 0.5)
    assert_blames(harm_of(lambda: step({"x": x})), "sqrt_", 0)
    assert x.eq(0.5).all()


def test_a_function_draws_its_own_batch_with_next():
    model, optimizer = model_and_optimizer()
    data = batches(6, bad=[2])
    source, inner = iter(data), whole_step(model, optimizer)
    step = ts.guard(lambda: inner(next(source)))
    step(), step()
    assert_blames(harm_of(step), "log", 2)
    assert next(source) is data[3] and "next" not in globals()


class Trainer:
    def __init__(self, data):
        self.model, self.optimizer = model_and_optimizer()
        self.data, self.position, self.losses = data, 0, []

    @ts.guard
    def step(self):
        self.position += 1
        self.optimizer.zero_grad()
        loss = loss_of(self.model, self.data[self.position - 1])
        self.losses.append(loss.item())
        loss.backward()
        self.optimizer.step()


def test_a_method_draws_its_own_batch_by_a_counter():
    other, trainer = Trainer(batches(3)), Trainer(batches(5, bad=[2]))
    other.step(), trainer.step(), trainer.step()
    error = harm_of(trainer.step)
    assert_blames(error, "log", 2)
    assert "position" in str(error)
    assert (trainer.position, len(trainer.losses)) == (3, 3)
    trainer.step()
    assert is_finite(trainer.model)


def test_a_clean_replay_is_reported_as_such_and_applies_nothing(tmp_path):
    model, optimizer = model_and_optimizer()
    flag = tmp_path / "once"

    @ts.guard
    def step(x):
        optimizer.zero_grad()
        scale = float("nan") if flag.exists() else 1.0
        flag.unlink(missing_ok=True)
        (model(x).sum() * scale).backward()
        optimizer.step()

    step(batches(1)[0])
    flag.touch()
    before = str((model.state_dict(), optimizer.state_dict()))
    error = harm_of(lambda: step(batches(1)[0]))
    assert error.verdict.culprit is None and error.verdict.harm == "loss"
    assert "NaN reached the loss at step 1" in str(error) and "not reproduced" in str(error)
    assert str((model.state_dict(), optimizer.state_dict())) == before


def test_the_callers_autocast_holds_in_the_replay():
    model = nn.Linear(4, 4)
    nn.init.ones_(model.weight)
    step = ts.guard(lambda x: model(x).float().sum().backward())  # culprit
    with torch.autocast("cpu", torch.float16):
        error = harm_of(lambda: step(torch.full((2, 4), 3e4)))
    assert_blames(error, "linear", 0)


def test_running_statistics_overflow_while_the_loss_is_finite():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    optimizer = torch.optim.SGD(model.parameters(), 0.0)

    @ts.guard
    def step(x):
        model(x).nan_to_num().mul(0).sum().backward()
        model.zero_grad(set_to_none=False)
        optimizer.step()

    step(torch.randn(6, 4))
    error = harm_of(lambda: step(torch.randn(6, 4) * 1e25))
    assert error.verdict.harm == "state" and "1.running_var" in error.verdict.headline
    assert is_finite(model)


def test_the_second_of_two_optimizers_fails():
    first, second = nn.Linear(4, 4), nn.Linear(4, 1)
    optimizers = [torch.optim.Adam(model.parameters()) for model in (first, second)]
    applied = []

    @ts.guard
    def step(x):
        first(x).sum().backward()
        optimizers[0].step()
        applied.append(first.weight.tolist())
        loss_of(second, x).backward()
        optimizers[1].step()

    data = batches(2, bad=[1])
    step(data[0])
    assert_blames(harm_of(lambda: step(data[1])), "log", 3)
    assert len(applied) == 2 and first.weight.tolist() == applied[1]


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.LBFGS])
def test_an_optimizer_with_a_closure(kind):
    model = nn.Linear(4, 1)
    optimizer = kind(model.parameters(), lr=0.01)

    @ts.guard
    def step(x):
        def closure():
            optimizer.zero_grad()
            (loss := loss_of(model, x)).backward()
            return loss

        optimizer.step(closure)

    data = batches(3, bad=[1])
    step(data[0])
    assert_blames(harm_of(lambda: step(data[1])), "log", 1)
    step(data[2])
    assert is_finite(model)


@pytest.mark.parametrize("whole", [False, True])
def test_compiled_code_stays_compiled(whole):
    torch.compiler.reset()
    graphs, runs = [], []

    def backend(graph, inputs):
        graphs.append(graph)
        return lambda *args: runs.append(graph) or graph(*args)

    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    if whole:
        step = ts.guard(torch.compile(whole_step(model, optimizer), backend=backend))
    else:
        step = ts.guard(
            whole_step(torch.compile(model, backend=backend, fullgraph=True), optimizer)
        )
    data = batches(5, bad=[3])
    step(data[0]), step(data[1])
    made, before = len(graphs), len(runs)
    step(data[2])
    each = len(runs) - before
    assert_blames(harm_of(lambda: step(data[3])), "log", 3)
    before = len(runs)
    step(data[4])
    assert each and len(runs) - before == each and len(graphs) == made


def test_an_error_about_nan_stays_what_it_is_and_gets_the_verdict_as_a_note():
    model = nn.Linear(4, 1)
    step = ts.guard(lambda x: torch.distributions.Normal(loss_of(model, x), 1.0, True))
    with pytest.raises(ValueError) as caught:
        step(batches(1, bad=[0])[0])
    assert "Born in  log" in caught.value.__notes__[0]


def test_the_guarded_call_is_made_within_a_closure():
    model = nn.Linear(4, 1)
    optimizer = torch.optim.Adam(model.parameters())
    forward = ts.guard(lambda scale: (model(torch.ones(4)).square() * scale).sqrt())  # culprit

    def train():
        for scale in (1.0, 1.0, 1.0, 1.0, 0.0):
            optimizer.step(lambda: (optimizer.zero_grad(), forward(scale).backward()))  # noqa: B023

    assert_blames(harm_of(train), "sqrt_backward.div", 4, "parameter", "backward")
    assert is_finite(model)


def test_a_guard_inside_compiled_code_is_refused():
    step = torch.compile(ts.guard(torch.log), backend="eager")
    with pytest.raises(ts.TensorstepError, match=r"around torch\.compile"):
        step(torch.ones(2))


def test_a_function_that_only_evaluates():
    model, _ = model_and_optimizer()
    step = ts.guard(lambda x: loss_of(model.eval(), x).item())
    with torch.no_grad():
        assert_blames(harm_of(lambda: [step(x) for x in batches(3, bad=[2])]), "log", 2)


def test_masks_and_metrics_are_no_harm():
    transitions = nn.Parameter(torch.tensor([0.0, -torch.inf]))
    optimizer = torch.optim.SGD([transitions], 0.1)

    @ts.guard
    def step():
        optimizer.zero_grad()
        (loss := transitions.logsumexp(0)).backward()
        optimizer.step()
        return {"recall": torch.tensor(torch.nan), "loss": loss, "scores": transitions.detach()}

    assert [step()["loss"].isfinite() for _ in range(3)] == [True] * 3


def test_another_model_is_left_alone_and_a_dead_guard_leaves_no_hook():
    gc.unfreeze()  # for the guards of earlier tests to go too
    model, optimizer = model_and_optimizer()
    step = ts.guard(whole_step(model, optimizer))
    step(batches(1)[0])
    other = model_and_optimizer()
    whole_step(*other)(batches(1, bad=[0])[0])
    assert not is_finite(other[0])
    step(batches(1)[0])
    del step
    gc.collect()
    assert not _global_optimizer_pre_hooks


def test_it_also_raises_while_a_run_only_records(tmp_path):
    step = ts.guard(whole_step(*model_and_optimizer()))
    with pytest.raises(ts.HarmError) as caught, ts.record(tmp_path / "a.tstep"):
        [step(x) for x in batches(3, bad=[2])]
    assert caught.value.verdict.culprit.op == "log"
    assert "clone" not in {tensor.op for tensor in ts.open(tmp_path / "a.tstep").tensors}


def test_one_function_trains_one_model_after_another():
    @ts.guard
    def step(model, x):
        (model(x).sum() * x.min().relu()).abs().sqrt().backward()  # culprit

    def train():
        for bad in ((), (), [1]):
            model = nn.Linear(4, 1)
            optimizer = torch.optim.SGD(model.parameters(), 0.01)
            for x in batches(4, bad):
                optimizer.zero_grad(), step(model, x), optimizer.step()

    assert_blames(harm_of(train), "sqrt_backward.div", 9, "parameter", "backward")


def test_a_nan_loss_spoils_only_the_gradients_of_another_optimizer():
    generator, critic = nn.Linear(4, 4), nn.Linear(4, 1)
    optimizers = [torch.optim.SGD(model.parameters(), 0.01) for model in (generator, critic)]

    @ts.guard
    def step(x):
        critic(generator(x) + x.log()).mean().backward()  # culprit
        optimizers[0].step()

    data = batches(2, bad=[1])
    step(data[0])
    assert_blames(harm_of(lambda: step(data[1])), "log", 1)


@pytest.mark.parametrize("to_none", [False, True])
def test_a_nan_loss_with_finite_gradients_may_be_skipped(to_none, capsys):
    models = nn.Linear(4, 1), nn.Linear(4, 1)
    optimizers = [torch.optim.SGD(model.parameters(), 0.01) for model in models]

    @ts.guard
    def step(x):
        for model, optimizer, extra in zip(models, optimizers, (x.log().sum(), 0), strict=True):
            optimizer.zero_grad(set_to_none=to_none)
            loss = model(x).sum() + extra
            loss.backward()
            if loss.isfinite():
                optimizer.step()

    for x in batches(5, bad=[2]):
        step(x)
    assert not capsys.readouterr().err


def test_a_function_that_returns_nothing_for_a_dropped_batch_is_not_called_blind(capsys):
    train = whole_step(*model_and_optimizer())
    step = ts.guard(lambda x: train(x) if x.min() > 0 else None)
    for x in batches(4, bad=[2]):
        step(x)
    assert not capsys.readouterr().err


def test_a_replay_repeats_neither_a_moving_average_nor_a_log(caplog):
    model = nn.Sequential(nn.Linear(4, 400), nn.Linear(400, 400))
    average, train = copy.deepcopy(model), whole_step(model, torch.optim.SGD(model.parameters()))
    average[1].weight.data.zero_()

    @ts.guard
    def step(x):
        average[1].weight.data += 1
        logging.getLogger("training").warning("a step")
        train(x)

    errors = []
    for x in batches(7, bad=[5, 6]):
        try:
            step(x)
        except ts.HarmError as error:
            errors.append(error)
    assert [error.verdict.step for error in errors] == [5, 6]
    assert "has been repeated" in str(errors[0])
    assert average[1].weight.unique().tolist() == [7] and len(caplog.records) == 7


def test_a_moving_average_is_spoilt_after_the_update():
    model, optimizer = model_and_optimizer()
    average, train = copy.deepcopy(model).requires_grad_(False), whole_step(model, optimizer)

    @ts.guard
    def step(x, count):
        train(x)
        average[0].weight += (model[0].weight.detach() - average[0].weight) / count  # culprit

    for count in (5, 4, 3, 2, 1):
        step(batches(1)[0], count)
    assert_blames(harm_of(lambda: step(batches(1)[0], 0)), "div", 5, "parameter")
    assert is_finite(average)


def test_a_metric_for_each_class_is_no_harm_beside_the_loss():
    model = nn.Linear(4, 1)

    @ts.guard
    @torch.no_grad()
    def evaluate(x):
        return {"recall": torch.zeros(3) / torch.arange(3), "loss": loss_of(model, x)}

    assert evaluate(batches(1)[0])["recall"].isnan().any()
    assert_blames(harm_of(lambda: evaluate(batches(1, bad=[0])[0])), "log", 1)


def test_a_micro_batch_is_replayed_although_its_buffer_has_been_filled_again():
    model, optimizer = model_and_optimizer()
    step, buffer = ts.guard(lambda x: loss_of(model, x)), torch.empty(6, 4)

    def train():
        for index, x in enumerate(batches(8, bad=[4])):
            step(buffer.copy_(x)).backward()
            buffer.fill_(1)
            if index % 4 == 3:
                optimizer.step(), optimizer.zero_grad()

    assert_blames(harm_of(train), "log", 1)
