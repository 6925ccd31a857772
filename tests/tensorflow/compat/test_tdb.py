import numpy as np
import pytest
import tensorflow as tf
from matplotlib import pyplot

import tensorstep.tdb as tdb
from tensorstep import TensorstepError
from tensorstep.core.figures import Figures

v1 = tf.compat.v1


@pytest.fixture
def graph():
    with tf.Graph().as_default():
        a, b = tf.constant(2, name="a"), tf.constant(3, name="b")
        total = tf.add(a, b, name="total")
        yield a, b, total, tf.multiply(a, b, name="product"), tf.negative(total, name="minus")


def queue():
    return [node.name for node in tdb.get_exe_queue()]


def slot(dtype=tf.int32, shape=None):
    return v1.placeholder(dtype, shape)


def test_without_a_breakpoint_it_finishes(graph):
    assert tdb.debug(list(graph)) == (tdb.FINISHED, [2, 3, 5, 6, -5])
    assert tdb.debug(graph[4]) == tdb.c() == tdb.s() == (tdb.FINISHED, [-5])
    assert len({tdb.INITIALIZED, tdb.RUNNING, tdb.PAUSED, tdb.FINISHED}) == 4


def test_a_breakpoint_pauses_before_its_node(graph):
    a, _, total, product, minus = graph
    assert tdb.debug(minus, breakpoints=[a, "total", minus.op]) == (tdb.PAUSED, None)
    assert queue() == ["a:0", "b:0", "total:0", "minus:0"]
    assert tdb.c() == (tdb.PAUSED, None)
    assert (tdb.get_value(a), tdb.get_value("b:0"), tdb.get_value(total)) == (2, 3, None)
    assert tdb.get_value(product) is None
    assert tdb.c() == (tdb.PAUSED, None)
    assert tdb.c() == (tdb.FINISHED, [-5])
    assert queue() == []


def test_a_step_gives_its_nodes_value(graph):
    assert tdb.debug(graph[4], break_immediately=True) == (tdb.PAUSED, None)
    assert [tdb.s() for _ in range(3)] == [(tdb.PAUSED, value) for value in (2, 3, 5)]
    assert tdb.s() == (tdb.FINISHED, [-5])


def test_a_breakpoint_off_the_way_is_named(graph, capsys):
    assert tdb.debug(graph[4], breakpoints=[graph[3]])[0] == tdb.FINISHED
    assert "product:0 will not be reached" in capsys.readouterr().err


def test_feeds_go_by_tensor_or_name(graph):
    x = v1.placeholder(tf.int32, (), name="x")
    assert tdb.debug([graph[4] * x, x], {"x:0": 2, graph[2]: 10}) == (tdb.FINISHED, [-20, 2])
    assert tdb.get_value("a") is None
    with pytest.raises(TensorstepError, match="placeholder x:0"):
        tdb.debug(x + 1, break_immediately=True)


def test_python_ops_and_tensorflows_feed_each_other(graph):
    a, b, total, *_ = graph
    second = slot()
    first = tdb.python_op(lambda ctx, x, y: [x - y, x * y], [total, b], [slot(), second])
    last = tdb.python_op(lambda ctx, x, y: x + y, inputs=[first * a, second], outputs=[slot()])
    assert tdb.debug([-last, first], breakpoints=[last]) == (tdb.PAUSED, None)
    assert (tdb.get_value(second), tdb.get_value(last)) == (15, None)
    assert tdb.get_exe_queue()[0] is last
    assert tdb.s() == (tdb.PAUSED, 19)
    assert tdb.c() == (tdb.FINISHED, [-19, 2])
    assert tdb.debug(-last, {last: 4}) == (tdb.FINISHED, [-4])


def test_a_context_lasts_from_run_to_run(graph):
    def remember(ctx, value):
        ctx.name = ctx.inputs = ctx.seen = [*getattr(ctx, "seen", ()), value]

    x = slot()
    op = tdb.python_op(remember, [x + 1])
    unneeded = tdb.python_op(remember, [x])
    assert [tdb.debug(op, {x: n}) for n in (1, 2)] == [(tdb.FINISHED, [None])] * 2
    assert (op.seen, hasattr(unneeded, "seen")) == ([2, 3], False)


@pytest.mark.parametrize("result", [[1, 2], (1, 2), np.array([1, 2]), [np.array([1, 2])]])
def test_one_output_may_be_a_vector(graph, result):
    assert tdb.debug(tdb.python_op(lambda ctx: result, [], slot()))[1][0].tolist() == [1, 2]


def test_misused_python_ops(graph):
    with pytest.raises(TypeError, match="placeholders"):
        tdb.python_op(print, [], [graph[0]])
    with pytest.raises(TensorstepError, match="2 outputs, and its function gave 1"):
        tdb.debug(tdb.python_op(lambda ctx: 1, [], [slot(), slot()]))
    with pytest.raises(TensorstepError, match="has shape"):
        tdb.debug(tdb.python_op(lambda ctx: np.zeros(3), [], [slot(shape=[2])]))
    own = slot()
    with pytest.raises(TensorstepError, match="depends on its own output"):
        tdb.debug(tdb.python_op(lambda ctx, x: x, [own + 1], [own]))


def test_eager_tensors_are_refused():
    with pytest.raises(TensorstepError, match="eager"):
        tdb.debug(tf.constant(1))


def test_a_plot_goes_to_the_frontend(session, variable, monkeypatch):
    shown = []
    monkeypatch.setattr(Figures, "viewer", lambda key, image: shown.append((key, image[1:4])))
    weights = variable([1.0, 2.0], "weights")
    session.run(weights.initializer)
    own = pyplot.figure()
    plots = [
        tdb.plot_op(lambda ctx, values: pyplot.plot(values), inputs=[weights]),
        tdb.plot_op(lambda ctx, values: pyplot.subplots()[1].plot(values), inputs=[weights]),
    ]
    assert tdb.debug(plots, session=session) == (tdb.FINISHED, [None, None])
    assert shown == [(plot.name, b"PNG") for plot in plots]
    assert (pyplot.get_fignums(), own.axes) == ([own.number], [])
    pyplot.close(own)


def test_training_updates_exactly_as_a_session_does(session, variable):
    weights, steps = variable([[0.5], [-0.25]], "weights"), variable(0, "steps")
    x = v1.placeholder(tf.float32, [None, 2])
    loss = tf.reduce_sum(tf.square(tf.nn.dropout(x, 0.3, seed=1) @ weights - 1))
    rate = v1.train.exponential_decay(0.1, steps, 1, 0.5)
    train = v1.train.AdamOptimizer(rate).minimize(loss, steps, [weights])
    seen = tdb.python_op(lambda ctx, value: value, [weights], [slot(tf.float32)])
    feeds, variables = {x: [[1, 2], [3, 4]]}, v1.global_variables()
    with v1.Session() as plain:
        for each in (session, plain):
            each.run(v1.global_variables_initializer())
        for _ in range(3):
            before = plain.run(weights)
            assert tdb.debug([train, loss, seen], feeds, [loss], session=session)[0] == tdb.PAUSED
            _, (_, ours, shown) = tdb.c()
            np.testing.assert_equal([ours, shown], [plain.run([train, loss], feeds)[1], before])
            np.testing.assert_equal(session.run(variables), plain.run(variables))


def test_a_plot_is_saved_and_kept_up_to_date(session, monkeypatch, tmp_path):
    def draw(ctx, loss):
        ctx.losses = [*getattr(ctx, "losses", ()), loss]
        pyplot.plot(ctx.losses)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tensorstep.core.figures.Figures.viewer", None)
    loss = v1.placeholder(tf.float32, [])
    plot, images = tdb.plot_op(draw, inputs=[loss]), set()
    for value in (3, 1, 2):
        assert tdb.debug([plot, loss], {loss: value}) == (tdb.FINISHED, [None, value])
        [path] = (tmp_path / "tensorstep-figures").iterdir()
        images.add(pyplot.imread(path).tobytes())
    assert (plot.losses, len(images), path.stem) == ([3, 1, 2], 3, plot.name)


def test_a_plot_that_fails_leaves_no_figure_open(session):
    with pytest.raises(ZeroDivisionError):
        tdb.debug(tdb.plot_op(lambda ctx, x: pyplot.subplots()[1].plot(1 / 0), tf.ones(2)))
    assert pyplot.get_fignums() == []


def test_a_variable_is_a_breakpoint_and_has_a_value(session, variable):
    w = variable(3.0, "w")
    session.run(w.initializer)
    assert tdb.debug(w * 2, breakpoints=[w]) == (tdb.PAUSED, None)
    assert (tdb.c(), tdb.get_value(w)) == ((tdb.FINISHED, [6]), 3)


def test_a_start_that_fails_ends_the_evaluation_before_it(session):
    x = tf.exp(0.0, name="power")
    assert tdb.debug(x, breakpoints={x}) == (tdb.PAUSED, None)
    with pytest.raises(TensorstepError, match="power"):
        tdb.debug(x, breakpoints=["powr"])
    with pytest.raises(TensorstepError, match="nothing is being debugged"):
        tdb.c()
