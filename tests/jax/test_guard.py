"""ts.guard on JAX."""

import linecache

import jax
import jax.numpy as jnp
import optax
import pytest
from flax import nnx

import tensorstep as ts


def batches(count, bad):
    return [jnp.full((4, 3), -1.0 if index == bad else 2.0) for index in range(count)]


def assert_blames(caught, step):
    verdict = caught.value.verdict
    assert verdict.culprit, str(caught.value)
    assert (verdict.culprit.op, verdict.step, verdict.harm) == ("log", step, "loss")
    assert "# culprit" in linecache.getline(__file__, verdict.culprit.line)


def loss_of(weights, x):
    return jnp.mean((jnp.log(x) @ weights["w"]) ** 2)  # culprit


def train(optimizer, **options):
    def step(weights, state, x):
        loss, gradients = jax.value_and_grad(loss_of)(weights, x)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(weights, updates), state, loss

    step, weights = ts.guard(jax.jit(step, **options)), {"w": jnp.ones(3)}
    state = optimizer.init(weights)
    for x in batches(5, bad=3):
        weights, state, _ = step(weights, state, x)
    return weights


@pytest.mark.parametrize("donated", [(), (0, 1)])
def test_a_jitted_step_is_replayed(donated):
    with pytest.raises(ts.HarmError) as caught:
        train(optax.adam(0.1), donate_argnums=donated)
    assert_blames(caught, 3)


def test_an_update_that_optax_leaves_out_is_no_harm():
    assert jnp.isfinite(train(optax.apply_if_finite(optax.adam(0.1), 5))["w"]).all()


def test_the_variables_of_nnx_are_put_back():
    model = nnx.Linear(3, 1, rngs=nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)

    @ts.guard
    @nnx.jit
    def step(model, optimizer, x):
        loss, gradients = nnx.value_and_grad(lambda m: m(jnp.log(x)).mean())(model)  # culprit
        optimizer.update(model, gradients)
        return loss

    data = batches(3, bad=2)
    step(model, optimizer, data[0]), step(model, optimizer, data[1])
    before = model.kernel[...].tolist()
    with pytest.raises(ts.HarmError) as caught:
        step(model, optimizer, data[2])
    assert_blames(caught, 2)
    assert model.kernel[...].tolist() == before


def test_a_guard_inside_jit_is_refused():
    with pytest.raises(ts.TensorstepError, match="inside jit"):
        jax.jit(ts.guard(jnp.log))(jnp.ones(2))


def test_sampling_records_some_steps_and_checks_all(tmp_path):
    step, weights = jax.jit(jax.grad(loss_of)), {"w": jnp.ones(3)}
    with ts.record(tmp_path / "a.tstep", every=4) as run:
        for x in batches(9, bad=6):
            weights = {"w": weights["w"] - 0.1 * step(weights, x)["w"]}
    assert (run.outcome.verdict.culprit.op, run.outcome.verdict.culprit.step) == ("log", 6)
    assert {tensor.step for tensor in ts.open(tmp_path / "a.tstep").tensors} <= {0, 4, 8}
