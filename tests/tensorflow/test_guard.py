"""ts.guard on TensorFlow and Keras."""

import linecache

import keras
import numpy as np
import pytest
import tensorflow as tf

import tensorstep as ts


def batches(count, bad):
    return [tf.fill((4, 3), -1.0 if index == bad else 2.0 + index) for index in range(count)]


def training(optimizer):
    keras.utils.set_random_seed(0)
    layers = [keras.Input((3,)), keras.layers.Dropout(0.2), keras.layers.Dense(1)]
    model = keras.Sequential(layers)

    def step(x):
        with tf.GradientTape() as tape:
            features = tf.math.log(x)  # culprit
            loss = tf.reduce_mean(model(features, training=True) ** 2)
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply(gradients, model.trainable_variables)
        return loss

    return model, step


@pytest.mark.parametrize("wrap", [lambda step: step, tf.function], ids=["eager", "function"])
def test_a_step_is_replayed_and_taken_back(wrap):
    data = batches(4, bad=2)
    model, step = training(keras.optimizers.Adam())
    step = ts.guard(wrap(step))
    losses = [float(step(x)) for x in data[:2]]
    before = model.get_weights()
    with pytest.raises(ts.HarmError) as caught:
        step(data[2])
    verdict = caught.value.verdict
    assert verdict.culprit, str(caught.value)
    assert (verdict.culprit.op.lower(), verdict.step, verdict.harm) == ("log", 2, "loss")
    assert "# culprit" in linecache.getline(__file__, verdict.culprit.line)
    assert all(map(np.array_equal, before, model.get_weights()))
    step(data[3])
    plain = wrap(training(keras.optimizers.Adam())[1])
    assert losses == [float(plain(x)) for x in data[:2]]


def test_an_update_that_loss_scaling_leaves_out_is_no_harm():
    model, step = training(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD()))
    step = ts.guard(tf.function(step))
    for x in batches(4, bad=2):
        step(x)
    assert np.isfinite(model.get_weights()[0]).all()


def test_what_cannot_be_taken_back_is_refused():
    with pytest.raises(ts.TensorstepError, match=r"inside tf\.function"):
        tf.function(ts.guard(tf.math.log), autograph=False)(tf.ones(2))
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        step = ts.guard(lambda: session.run([]))
        with pytest.raises(ts.TensorstepError, match=r"Session|graph"):
            step()


def test_sampling_records_some_steps_and_checks_all(tmp_path):
    step = tf.function(training(keras.optimizers.SGD())[1])
    with ts.record(tmp_path / "a.tstep", every=4) as run:
        for x in batches(9, bad=6):
            step(x)
    assert (run.outcome.verdict.culprit.op.lower(), run.outcome.verdict.step) == ("log", 6)
    assert {tensor.step for tensor in ts.open(tmp_path / "a.tstep").tensors} == {0, 4, 8}
