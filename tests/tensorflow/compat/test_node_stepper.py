import numpy as np
import pytest
import tensorflow as tf

from tensorstep import TensorstepError
from tensorstep.tfdbg import NodeStepper

v1 = tf.compat.v1


def step_through(stepper):
    for name in stepper.sorted_nodes():
        stepper.cont(name)
    return stepper.finalize()


def assert_steps_as_a_session_runs(session, fetches, feeds=None, times=2):
    """Node by node on one session, at once on another: the results and variables agree."""
    variables, initializer = v1.global_variables(), v1.global_variables_initializer()
    session.graph.finalize()
    before = session.graph.as_graph_def()
    with v1.Session() as plain:
        for each in (session, plain):
            each.run(initializer)
        for _ in range(times):
            stepped = step_through(NodeStepper(session, fetches, feeds)), session.run(variables)
            expected = plain.run(fetches, feeds), plain.run(variables)
            for ours, theirs in zip(*map(tf.nest.flatten, (stepped, expected)), strict=True):
                assert type(ours) is type(theirs)
                if theirs is not None:
                    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-7)
    assert session.graph.as_graph_def() == before


@pytest.fixture
def sums(session):
    x = v1.placeholder(tf.float32, (), name="x")
    double = tf.multiply(x, tf.constant(2.0, name="two"), name="double")
    tf.negative(x, name="unused")
    return NodeStepper(session, tf.add(double, double, name="total"), {"x:0": 1})


def test_nodes_come_in_dependency_order(sums):
    assert sums.sorted_nodes() == ["x", "two", "double", "total"]
    assert sums.closure_elements() == ["x:0", "two:0", "double:0", "total:0"]
    assert sums.placeholders() == ["x"]
    assert sums.output_slots_in_closure("double") == [0]
    assert sums.is_feedable("double:0")


def test_cont_holds_what_it_computed(sums):
    assert sums.cont("double") == 2
    assert sums.last_feed_types() == {"x:0": "client"}
    assert (sums.handle_names(), sums.handle_node_names()) == (["double:0"], {"double"})
    assert sums.intermediate_tensor_names() == ["two:0"]
    assert sums.cont("total:0") == sums.get_tensor_value("total:0") == 4
    assert sums.last_feed_types() == {"double:0": "handle"}
    assert sums.cont("total:0", use_tensor_handles=False) == 4
    assert sums.last_feed_types() == {"x:0": "client", "two:0": "dumped_intermediate"}


def test_an_override_lasts_to_the_end(sums):
    assert sums.cont("total") == 4
    sums.override_tensor("double:0", 10)
    assert sums.cont("total") == 20
    assert sums.last_feed_types() == {"double:0": "override"}
    assert sums.cont("total", use_overrides=False) == 4
    assert sums.override_names() == ["double:0"]
    assert sums.finalize() == 20
    sums.remove_override("double:0")
    assert sums.finalize() == 4


def test_an_overridden_placeholder_gives_the_new_value(sums):
    sums.override_tensor("x:0", 5)
    assert sums.cont("x:0") == sums.get_tensor_value("x") == 5
    assert sums.finalize() == 20


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda s: s.override_tensor("double:0", "one"), "float32, and the new value is text"),
        (lambda s: s.override_tensor("double:0", None), "no array"),
        (lambda s: s.override_tensor("double:0", 1j), "complex128"),
        (lambda s: s.override_tensor("double:0", [1, 2]), r"has shape \(\), .* shape \(2,\)"),
        (lambda s: s.override_tensor("unused:0", 1), "no node or tensor named 'unused:0'"),
        (lambda s: s.cont("totl"), "did you mean total"),
        (lambda s: s.remove_override("x:0"), "no overriding value"),
        (lambda s: s.get_tensor_value("total:0"), "holds no value"),
    ],
)
def test_misuse_is_named(sums, action, message):
    with pytest.raises(ValueError, match=message) as caught:
        action(sums)
    assert isinstance(caught.value, TensorstepError)
    assert sums.finalize() == 4


def test_a_missing_feed_names_the_placeholder(session):
    stepper = NodeStepper(session, -v1.placeholder(tf.int32, (), name="age"))
    with pytest.raises(TensorstepError, match=r"placeholder age:0 \(int32"):
        stepper.finalize()
    with pytest.raises(TensorstepError, match=r"cannot hold 1\.5"):
        stepper.override_tensor("age:0", 1.5)
    stepper.override_tensor("age:0", 3)
    assert stepper.finalize() == -3


def test_random_values_are_drawn_once_and_as_the_session_would(session):
    noise = tf.random.normal([3], seed=1, name="noise")
    with v1.Session() as plain:
        expected = [plain.run(noise) for _ in range(2)]
    stepper = NodeStepper(session, noise + 0)
    np.testing.assert_array_equal(stepper.cont(noise), expected[0])
    np.testing.assert_array_equal(stepper.finalize(), expected[0])
    np.testing.assert_array_equal(session.run(noise), expected[1])


@pytest.fixture
def descent(session, variable):
    a, b = variable(1.0, "a"), variable(2.0, "b")
    loss = tf.multiply(a, b, name="loss")
    gradients = [
        tf.identity(g, name=n)
        for g, n in zip(tf.gradients(loss, [a, b]), ("da", "db"), strict=True)
    ]
    train = v1.train.GradientDescentOptimizer(0.25).apply_gradients(
        zip(gradients, (a, b), strict=True)
    )
    session.run(v1.global_variables_initializer())
    session.graph.finalize()
    stepper = NodeStepper(session, [loss, train])
    updates = [name for name in stepper.sorted_nodes() if "Apply" in name]
    return stepper, updates, lambda: session.run([a, b])


def test_an_update_is_applied_once_and_can_be_taken_back(descent):
    stepper, updates, variables = descent
    assert stepper.last_updated() is None
    stepper.cont(updates[0])
    assert stepper.last_updated() == stepper.dirty_variables() == {"a:0"}
    stepper.cont(updates[0])
    assert variables() == [0.5, 2]
    stepper.cont(updates[1], restore_variable_values=True)
    assert (variables(), stepper.dirty_variables()) == ([1, 1.75], {"b:0"})
    assert stepper.finalize() == stepper.finalize() == [2, None]
    assert variables() == [0.5, 1.75]
    stepper.restore_variable_values()
    assert (variables(), stepper.dirty_variables()) == ([1, 2], set())


def test_values_may_follow_an_update(descent):
    stepper, updates, _ = descent
    assert stepper.cont("loss") == 2
    stepper.cont(updates[0], invalidate_from_updated_variables=True)
    assert stepper.cont("loss") == 1
    assert stepper.cont("loss", restore_variable_values=True) == 2


def test_an_override_behind_an_update_replaces_that_update(descent):
    stepper, _, variables = descent
    stepper.finalize()
    stepper.override_tensor("da:0", 8)
    stepper.finalize()
    assert variables() == [-1, 1.75]


@pytest.mark.parametrize("optimizer", ["AdamOptimizer", "RMSPropOptimizer", "AdagradOptimizer"])
def test_training_with_state_behind_control_edges(session, variable, optimizer):
    table = variable(np.linspace(-1, 1, 12, dtype="f").reshape(4, 3), "table")
    scale, mean, steps = variable(2.0, "scale"), variable(0.0, "mean"), variable(0, "steps")
    rows = v1.placeholder(tf.int32, [None])
    hidden = tf.tanh(tf.gather(table, rows) * scale)
    loss = tf.reduce_sum(hidden**2)
    with tf.control_dependencies([v1.assign_add(mean, tf.reduce_mean(hidden))]):
        train = getattr(v1.train, optimizer)(0.1).minimize(loss, steps, [table, scale])
    assert_steps_as_a_session_runs(session, {"loss": loss, "train": train}, {rows: [0, 0, 3]})


def test_a_read_after_an_update_sees_it(session, variable):
    count = variable(1.0, "count")
    with tf.control_dependencies([v1.assign_add(count, 1.0)]):
        after = count * 10
    assert_steps_as_a_session_runs(session, after)


def test_loops_and_branches(session, control_flow):
    x = v1.placeholder(tf.float32, ())
    count, power = tf.while_loop(lambda i, p: i < 5, lambda i, p: (i + 1, p * x), (0, 1.0))
    signed = tf.cond(power > 10, lambda: -power, lambda: power + 1, name="signed")
    stepper = NodeStepper(session, [count, signed], {x: 2})
    assert step_through(stepper) == [5, -32]
    stepper.override_tensor(x.name, 1)
    assert stepper.finalize() == [5, 2]
    stepper.override_tensor(power.name, 11)
    assert stepper.finalize() == [5, -11]


def test_training_through_a_loop_and_a_branch(session, control_flow, variable):
    weight, calls = variable(0.5, "weight"), variable(0, "calls")

    def cell(state, x):
        return tf.cond(x > 0, lambda: tf.tanh(state * weight + x), lambda: state)

    states = tf.scan(cell, tf.constant([0.1, 0.2, -0.3, 0.4]))
    total = tf.reduce_sum(states)
    loss = tf.cond(total > 0, lambda: cell(total, weight), lambda: -total)
    train = v1.train.MomentumOptimizer(0.1, 0.9).minimize(loss, calls, [weight])
    assert_steps_as_a_session_runs(session, [loss, train])


def test_a_loop_with_effects_runs_once(session, control_flow):
    count = v1.Variable(0, use_resource=control_flow == "v2")

    def body(i, j):
        with tf.control_dependencies([v1.assign_add(count, 1)]):
            return i + 1, j + 2

    with tf.control_dependencies([v1.assign_add(count, 100)]):
        ends = tf.while_loop(lambda i, j: i < 3, body, (0, 0))
    assert_steps_as_a_session_runs(session, ends)
    assert session.run(count) == 206


def test_an_imported_graph_steps_too(session, control_flow):
    with tf.Graph().as_default() as original:
        x = v1.placeholder(tf.float32, (), name="x")

        def body(i, y):
            return i + 1, tf.cond(i > 1, lambda: y * x, lambda: y + x)

        [slope] = tf.gradients(tf.while_loop(lambda i, y: i < 4, body, (0, x))[1], x)
    tf.import_graph_def(original.as_graph_def(), name="")
    assert step_through(NodeStepper(session, slope.name, {"x:0": 2})) == 36


def test_an_iterator_advances_once(session, variable):
    count = variable(0, "count")
    iterator = v1.data.make_one_shot_iterator(tf.data.Dataset.range(10))
    first = iterator.get_next()
    with tf.control_dependencies([first, v1.assign_add(count, 1)]):
        second = iterator.get_next()
    assert_steps_as_a_session_runs(session, [first, second * 2])


def test_functions_strings_and_structures(session):
    word, middle = v1.placeholder(tf.string, ()), tf.constant([1.0, 2.0]) + 1
    left, right = tf.split(tf.function(tf.square)(middle), 2)
    sparse = tf.SparseTensor([[1]], right, [3])
    fetches = {"joined": tf.strings.join([word, "!"]), "more": (left, sparse, word)}
    stepper = NodeStepper(session, fetches, {word: "hi", middle: [3, 4]})
    result = step_through(stepper)
    assert (result["joined"], result["more"][0], result["more"][1].values) == (b"hi!", [9], [16])
    stepper.override_tensor(word.name, "né")
    assert stepper.finalize()["joined"] == "né!".encode()


def test_an_ops_error_names_its_node_and_can_be_repaired(session):
    index = tf.constant(7, name="index")
    stepper = NodeStepper(session, tf.gather([1, 2], index, name="pick"))
    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        stepper.finalize()
    assert caught.value.op.name == "pick"
    stepper.override_tensor("index:0", 1)
    assert stepper.finalize() == 2


def test_the_initializer_can_be_stepped(session, variable):
    first = variable([1.0, 2.0], "first")
    step_through(NodeStepper(session, v1.global_variables_initializer()))
    assert session.run(first).tolist() == [1, 2]


def test_a_long_chain_with_a_long_name(session):
    last = tf.constant(0, name="n" * 300)
    for _ in range(1100):
        last = tf.identity(last)
    assert NodeStepper(session, last + 1).finalize() == 1


def test_values_are_the_callers_own(session):
    stepper = NodeStepper(session, tf.constant([1, 2], name="pair") * 2)
    stepper.cont("pair")[:] = 0
    assert stepper.finalize().tolist() == [2, 4]
