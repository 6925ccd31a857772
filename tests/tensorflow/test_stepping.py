import keras
import numpy as np
import pytest
import tensorflow as tf

import tensorstep as ts

WAYS = {"eager": lambda f: f, "function": tf.function, "xla": tf.function(jit_compile=True)}
ways = pytest.mark.parametrize("compiled", WAYS.values(), ids=WAYS)


@ways
@pytest.mark.parametrize("shape", [(2,), ()])
def test_an_injected_value_reaches_the_result_and_the_gradient(compiled, shape):
    w = tf.Variable(tf.fill(shape, 4.0))

    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(tf.sqrt(w)))
        w.assign_sub(tape.gradient(loss, w))
        return loss

    with ts.debug(compiled(step), breakpoints=["Square"]) as run:
        assert (run.state, run.op) == (ts.PAUSED, "Square")
        np.testing.assert_array_equal(run.value("Sqrt:0"), np.full(shape, 2))
        run.inject("Sqrt:0", np.full(shape, 3.0))
        assert run.cont() == ts.FINISHED
    assert float(run.result) == 9 * np.prod(shape)
    np.testing.assert_array_equal(w, np.full(shape, 3))  # 2 * 3 * 0.5 / 3, applied once


@ways
def test_injecting_into_a_view_leaves_its_source_alone(compiled):
    x = tf.constant([1.0, 2.0])
    program = compiled(lambda: (tf.exp(tf.reshape(x, (2, 1))), x + 0))
    with ts.debug(program, breakpoints=["Exp"]) as run:
        run.inject("Reshape:0", np.zeros((2, 1)))
        run.cont()
    assert [r.numpy().ravel().tolist() for r in run.result] == [[1, 1], [1, 2]]
    assert x.numpy().tolist() == [1, 2]


def test_each_iteration_of_a_compiled_loop_pauses():
    @tf.function
    def halve(x):
        while x > 1:
            x = tf.multiply(x, 0.5, name="half")
        return x

    with ts.debug(halve, tf.constant(8.0), breakpoints=["while/half"]) as run:
        seen = []
        while run.state == ts.PAUSED:
            run.step()
            seen.append(float(run.value("while/half:0")))
            run.cont()
    assert (seen, float(run.result)) == ([4, 2, 1], 1)


def test_a_layer_of_a_model_in_fit_and_a_variable():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, name="head")], name="net")
    model.compile(keras.optimizers.SGD(0.0), "mse")

    def fit():
        return model.fit(np.ones((2, 2)), np.zeros(2), verbose=0).history["loss"]

    with ts.debug(fit, breakpoints=["head/ReadVariableOp"]) as run:
        run.inject("net/head/kernel", np.full((2, 1), 1.5))
        run.execute("delete 1")
        run.cont()
    assert run.result == [9]


@ways
def test_a_tap_replaces_a_value(compiled):
    program = compiled(lambda x: tf.exp(x) + 1)
    with ts.watch(), ts.tap("Exp", lambda context, value: value * 2):
        assert float(program(tf.zeros(()))) == 3


def test_stepping_draws_the_same_random_numbers():
    def program():
        tf.random.set_seed(3)
        draw = tf.function(lambda: tf.exp(tf.random.normal([2])))
        return [draw().numpy().tolist() for _ in range(3)]

    with ts.debug(program, breakpoints=["Exp"]) as run:
        run.execute("delete 1")
        run.cont()
    assert run.result == program()
    tf.random.set_seed(None)


@ways
def test_detaching_lets_the_program_finish(compiled):
    program = compiled(lambda: tf.exp(tf.sqrt(tf.zeros(()))))
    with ts.debug(lambda: program() + program(), breakpoints=["Sqrt"]) as run:
        run.execute("detach")
    assert float(run.result) == 2
