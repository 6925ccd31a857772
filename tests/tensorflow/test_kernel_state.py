"""A kernel's own state, such as a seeded op's place in its sequence, goes on as without us."""

import contextlib
import itertools
import re
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf

import tensorstep as ts

v1 = tf.compat.v1


def dropout():
    w, b = tf.Variable(tf.random.normal((64, 32))), tf.Variable(tf.zeros(32))

    @tf.function
    def step(x):
        with tf.GradientTape() as tape:
            y = tf.nn.dropout(tf.nn.relu(tf.nn.bias_add(x @ w, b)), 0.5)
            loss = tf.reduce_mean(tf.exp(y / 100))
        for variable, gradient in zip((w, b), tape.gradient(loss, (w, b)), strict=True):
            variable.assign_sub(gradient)
        return loss

    x = tf.random.normal((16, 64))
    return lambda: (step(x), w.read_value())


def samplers():
    @tf.function
    def draw():
        classes = tf.constant([[1], [2]], tf.int64)
        learned = tf.random.learned_unigram_candidate_sampler(classes, 1, 3, True, 9)
        picks = tf.random.categorical(tf.exp(tf.zeros((2, 9))), 4)
        return *learned, picks, tf.random.shuffle(tf.range(9.0)), tf.random.gamma([2], 1.5)

    return draw


def loop():
    @tf.function
    def walk():
        total = tf.zeros(2)
        for i in tf.range(3):
            tf.autograph.experimental.set_loop_options(parallel_iterations=1)
            total += tf.random.uniform([2]) if i % 2 == 0 else tf.exp(tf.random.normal([2]))
        return total, tf.random.normal([2])

    return walk


def iterator():
    numbers = iter(tf.data.Dataset.range(99))
    return tf.function(lambda: tf.exp(tf.random.normal([2])) + tf.cast(next(numbers), "float32"))


def growing():
    draw = tf.function(lambda n: tf.exp(tf.random.normal([n])))
    sizes = itertools.count(1)
    return lambda: draw(tf.constant(next(sizes)))


def queue():
    @tf.function
    def push():
        handle = tf.raw_ops.FIFOQueueV2(component_types=[tf.float32])
        tf.raw_ops.QueueEnqueueV2(handle=handle, components=[tf.exp(1.0)])
        return tf.raw_ops.QueueSizeV2(handle=handle)

    return push


def under_a_tape():
    w = tf.Variable([1.0, 2.0])
    noisy = tf.function(lambda: tf.exp(w * tf.random.normal([2])))

    def step():
        with tf.GradientTape() as tape:
            y = noisy()
        return y, tape.gradient(y, w), noisy()

    return step


def eager():
    x = tf.range(9.0)
    return lambda: tf.exp(tf.random.shuffle(tf.math.log(x), seed=1))


def session():
    with tf.Graph().as_default():
        v1.set_random_seed(1)
        inner = tf.function(lambda x: tf.sin(x + tf.random.normal([2])))
        start = [0, tf.exp(tf.random.normal([2]))]
        body = lambda i, x: (i + 1, inner(x))  # noqa: E731
        total = tf.while_loop(lambda i, _: i < 2, body, start, parallel_iterations=1)[1]
        total, runner = tf.exp(inner(total)), v1.Session()
    return lambda: runner.run(total)


def called():
    with tf.Graph().as_default():
        v1.set_random_seed(1)
        w, runner = v1.Variable(1.0), v1.Session()
        total = tf.function(lambda x: w.assign_add(x) + tf.random.normal([]))(tf.exp(0.0)) * 2
        runner.run(w.initializer)
    return lambda: runner.run(total)


PROGRAMS = [dropout, samplers, loop, iterator, growing, queue, under_a_tape, eager, session, called]


@pytest.fixture(autouse=True)
def seeds(monkeypatch):
    monkeypatch.setattr("tensorstep.plugins.backends.tensorflow.originals.PATIENCE", 0.5)
    yield
    tf.random.set_seed(None)


@pytest.fixture
def modes(tmp_path):
    paths = (tmp_path / f"{number}.tstep" for number in itertools.count())

    def within(context):
        def call(step):
            with context():
                return step()

        return call

    def stepped(step):
        with ts.debug(step, breakpoints=["Exp"]) as run:
            while run.state == ts.PAUSED:
                run.cont()
        return run.result

    return {
        "plain": within(contextlib.nullcontext),
        "watch": within(ts.watch),
        "record": within(lambda: ts.record(next(paths), values=True)),
        "step": stepped,
    }


def bits(program, calls):
    tf.random.set_seed(7)
    step = program()
    return [[np.asarray(x).tobytes() for x in tf.nest.flatten(call(step))] for call in calls]


@pytest.mark.parametrize("first", ["plain", "watch", "record", "step"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_the_state_goes_on_however_each_call_is_looked_at(program, first, modes):
    order = [first, "plain", "record", "step", "watch", "plain"]
    plain = bits(program, [modes["plain"]] * len(order))
    assert plain[0] != plain[1]
    assert bits(program, [modes[name] for name in order]) == plain


def fit():
    keras.utils.set_random_seed(7)
    noise = keras.layers.Lambda(lambda x: tf.exp(x + tf.random.normal(tf.shape(x))), (3,))
    model = keras.Sequential([keras.Input((3,)), noise, keras.layers.Dense(1)])
    model.compile("sgd", "mse", steps_per_execution=2)
    x = np.zeros((8, 3))
    return lambda: (model.fit(x, x[:, 0], 2, verbose=0, shuffle=False).epoch, model.get_weights())


def beside_a_dataset():
    data = tf.data.Dataset.from_tensor_slices(tf.range(3.0))

    @tf.function
    def add_up():
        total = tf.exp(tf.random.normal([]))
        for x in data:
            total += x
        return total

    return add_up


@pytest.mark.parametrize("program", [fit, beside_a_dataset])
def test_what_python_began_to_run_goes_on_after_the_watch(program, modes):
    order = ["watch", "plain", "step", "plain"]
    assert bits(program, [modes[name] for name in order]) == bits(program, [modes["plain"]] * 4)


@pytest.mark.parametrize("threads", [(0, 1, 0), (1, 0, 1)])
def test_calls_from_another_thread_share_the_sequence(threads):
    def elsewhere(step):
        results = []
        (thread := threading.Thread(target=lambda: results.append(step()))).start()
        thread.join()
        return results[0]

    def program():
        draw = tf.function(lambda: tf.random.normal([2]))
        return draw.get_concrete_function()

    calls = [elsewhere if other else lambda step: step() for other in threads]
    plain = bits(program, calls)
    with ts.watch():
        assert bits(program, calls) == plain


def test_a_function_that_one_watch_traced_may_have_run_before_the_next():
    draw, twin = (tf.function(lambda: tf.random.normal([2], seed=1)) for _ in range(2))
    with ts.watch():
        draw.get_concrete_function()
    first = draw()
    with ts.watch():
        second = draw()
    np.testing.assert_array_equal([first, second], [twin(), twin()])


def test_a_new_seed_starts_the_sequence_anew_after_a_watch():
    tf.random.set_seed(1)
    draw = tf.function(lambda: tf.random.normal([2]))
    with ts.watch():
        first = draw()
    tf.random.set_seed(1)
    np.testing.assert_array_equal(draw(), first)


def test_the_numbers_of_a_function_that_ran_earlier_are_found_and_recorded(tmp_path):
    draw = tf.function(lambda: tf.square(tf.random.uniform([3], seed=1, name="u")))
    for _ in range(20):
        draw()
    with ts.record(tmp_path / "a.tstep", values=True):
        results = [draw(), draw()]
    recorded = ts.open(tmp_path / "a.tstep").executions("u/RandomUniform:0")
    np.testing.assert_array_equal([tensor.value() ** 2 for tensor in recorded], results)


def test_numbers_that_cannot_be_found_are_not_made_up(tmp_path):
    w, numbers = tf.Variable([0.0], name="w"), iter(tf.data.Dataset.range(9))
    step = tf.function(lambda: (w.assign_add(tf.exp(tf.random.normal([1], seed=1))), next(numbers)))
    step()
    before = w.numpy()
    with ts.record(tmp_path / "a.tstep", values=True) as run:
        step()
    trace = ts.open(tmp_path / "a.tstep")
    assert "Exp:0" not in trace
    assert trace.tensors[-2].value() == w.numpy() != before
    assert trace.executions("w")[-1].stats.mean is None
    assert any("what depends on its random numbers was not seen" in g for g in run.outcome.gaps)


@pytest.mark.parametrize("earlier_calls", [0, 3])
def test_a_pause_shows_the_real_numbers_and_an_injection_counts(earlier_calls):
    def program():
        w = tf.Variable([0.0, 0.0], name="w")
        step = tf.function(lambda: w.assign_add(tf.exp(tf.random.uniform([2], seed=1, name="u"))))
        for _ in range(earlier_calls):
            step()
        return w, step

    (w, step), (plain_w, plain) = program(), program()
    before = w.numpy()
    with ts.debug(step, breakpoints=["Exp"]) as run:
        np.testing.assert_array_equal(w, before)
        drawn = run.value("u/RandomUniform:0")
        run.inject("u/RandomUniform:0", np.zeros(2))
        run.cont()
    np.testing.assert_array_equal(before + tf.exp(drawn), plain())
    np.testing.assert_array_equal([w, run.result], [before + 1] * 2)
    plain_w.assign(w)
    np.testing.assert_array_equal(step(), plain())


def test_a_late_breakpoint_and_a_detach_leave_a_programs_numbers_alone(shell):
    program = shell.write(
        "program.py",
        """
        import tensorflow as tf
        draw = tf.function(lambda: tf.exp(tf.random.normal([], seed=1)))
        for number in range(5):
            print("drew", float(draw()))
            if number == 1:
                tf.sin(1.0)
        """,
    )
    commands = [part for line in ("break Exp", "cont", "step", "detach") for part in ("-c", line)]
    out = shell.run(program, "--break", "Sin", *commands).out
    draw = tf.function(lambda: tf.exp(tf.random.normal([], seed=1)))
    assert "Paused before Exp" in out
    assert re.findall(r"^drew (.*)", out, re.MULTILINE) == [str(float(draw())) for _ in range(5)]
