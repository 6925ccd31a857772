import gc
import pickle
import sys
import weakref

import numpy as np
import pytest

import tensorstep as ts

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def standardise(x):
    centred = x - x.mean(0)
    return centred / x.std(0)


def line_of(function, offset):
    return function.__code__.co_firstlineno + offset


@pytest.fixture
def recorded(tmp_path):
    """Records a function that was loaded before, and gives its trace."""

    def record(function):
        with ts.record(tmp_path / "a.tstep", values=True):
            function()
        return ts.open(tmp_path / "a.tstep")

    return record


def test_code_that_was_loaded_before_is_watched_and_then_restored():
    code = standardise.__code__
    with pytest.raises(ts.HarmError, match="0/0") as raised, ts.watch():
        standardise(np.ones((3, 2)))
    assert raised.value.verdict.culprit.line == line_of(standardise, 2)
    assert standardise.__code__ is code and sys.gettrace() is None


def test_the_body_of_the_with_block_is_watched_op_by_op(tmp_path):
    with ts.record(tmp_path / "a.tstep", values=True):
        x = np.array([4.0, 9.0])
        for _ in range(3):
            x = np.sqrt(x * 4, dtype=float) - np.add(*[x, x], dtype=float)[::-1] * 0
            x[:1] += 1
    trace = ts.open(tmp_path / "a.tstep")
    first = [tensor.name for tensor in trace.tensors if tensor.step == 0]
    ops = ["array", "mul", "sqrt", "add", "mul_1", "sub", "add_", "setitem"]
    assert first == [f"{op}:0" for op in ops]
    assert [tensor.step for tensor in trace.executions("sqrt:0")] == [0, 1, 2]
    assert trace.executions("sqrt:0")[0].value().tolist() == [4, 6]


def test_a_function_without_source_is_watched_too():
    names = {"np": np}
    exec("def root(x):\n    y = x - 2\n    return np.sqrt(y)", names)
    with pytest.raises(ts.HarmError) as raised, ts.watch():
        names["root"](np.ones(2))
    assert (raised.value.verdict.culprit.op, raised.value.verdict.culprit.line) == ("sqrt", 3)


def test_what_cannot_be_instrumented_is_named_as_unseen():
    def other_tracer(*event):
        return None

    sys.settrace(other_tracer)
    try:
        with ts.watch() as run:
            np.log(np.zeros(2))
        assert sys.gettrace() is other_tracer
    finally:
        sys.settrace(None)
    gap = run.outcome.gaps[0]
    assert "test_what_cannot_be_instrumented" in gap and "not seen" in gap


def test_a_write_in_place_makes_a_new_tensor_and_a_view_makes_none(recorded):
    def program():
        x = np.ones((2, 2))
        x.T[0] *= 3
        np.negative(x, out=x)
        x.reshape(-1).sum()

    trace = recorded(program)
    assert [(t.op, t.value().tolist()) for t in trace.tensors] == [
        ("ones", [[1, 1], [1, 1]]),
        ("mul_", [3, 3]),
        ("setitem", [3, 3]),
        ("negative", [[-3, -1], [-3, -1]]),
        ("sum", -8),
    ]


def test_the_bad_elements_are_followed_where_origins_merge():
    def program(column):
        x = -np.ones(4)
        both = np.stack([np.log(x), np.sqrt(x)], 1)
        return (both[np.array([0, 2])] * 2)[:, column].sum()

    for column, op in enumerate(["log", "sqrt"]):
        with pytest.raises(ts.HarmError) as raised, ts.watch():
            program(column)
        assert raised.value.verdict.culprit.op == op


def test_rows_keep_their_origins_through_a_matrix_product():
    def program(row):
        x = np.ones((3, 2))
        x[0], x[2] = np.log(-x[0]), np.sqrt(-x[2])
        x[1] = np.arccos(x[1] * 2)
        return (np.where(np.arange(3)[:, None] > 0, x, 0) @ np.ones((2, 4)))[row].sum()

    for row, op in [(1, "arccos"), (2, "sqrt")]:
        with pytest.raises(ts.HarmError) as raised, ts.watch():
            program(row)
        assert raised.value.verdict.culprit.op == op


def test_what_lies_under_a_mask_is_no_value():
    def program():
        print(np.ma.masked_invalid(np.log([-1.0, 1.0])).mean())

    with ts.watch() as run:
        program()
    assert run.outcome.absorbed[0].place.op == "log"


def test_arrays_are_freed_when_the_program_lets_go():
    def program():
        x = np.log(np.zeros(10))
        reference = weakref.ref(x)
        y = np.exp(x)
        del x
        return reference(), y

    gc.disable()
    try:
        with ts.watch():
            assert program()[0] is None
    finally:
        gc.enable()


def test_functions_can_be_pickled_while_they_are_instrumented():
    with ts.watch():
        constants = pickle.loads(pickle.dumps(standardise.__code__.co_consts))
    assert len(constants) > len(standardise.__code__.co_consts)


def test_a_fault_in_a_watch_is_named_and_the_program_goes_on(capsys):
    with ts.watch() as run:
        run.add(ts.Watch(observer=lambda tensor: 1 / 0, name="my alerts"))
        result = standardise(np.array([1.0, 3.0]))
    assert result.tolist() == [-1, 1]
    assert "my alerts" in capsys.readouterr().err and "ZeroDivisionError" in run.outcome.gaps[0]


def test_memory_stays_flat_over_100_000_steps(shell):
    ran = shell.run("""
        import sys, numpy as np
        x, blocks = np.array([0.0, 1.0]), []
        for step in range(100_000):
            x = np.exp(np.log(x)) if step % 10 == 0 else x * 1
            if step in (20_000, 99_999):
                blocks.append(sys.getallocatedblocks())
        print(blocks[1] - blocks[0])
    """)
    assert ran.outcome["steps"] == 100_000 and int(ran.out) < 5_000


@pytest.mark.parametrize("total", [sum, max])
def test_what_a_generator_gives_a_call_keeps_its_origin(total):
    def program():
        x = np.ones(1)
        roots = (np.sqrt(x - shift) for shift in (2, 1, 0))
        print(total(roots))

    with pytest.raises(ts.HarmError) as raised, ts.watch():
        program()
    assert raised.value.verdict.culprit.op == "sqrt"


def test_an_element_that_overflows_as_it_is_stored_is_blamed():
    def program():
        x = np.zeros(3, np.float32)
        for i in range(3):
            x[i] = np.float64(1e20) ** i
        print(x)

    with pytest.raises(ts.HarmError) as raised, ts.watch():
        program()
    assert raised.value.verdict.culprit.op == "setitem"


def test_an_intermediate_value_is_kept_although_an_operator_overwrites_it():
    class Eraser:
        __array_ufunc__ = None

        def __radd__(self, array):
            array.fill(0)

    def program(x):
        x * 2 + 1
        x * 3 + Eraser()
        np.cumsum(x)

    with ts.debug(program, np.ones(2), breakpoints=["cumsum"]) as run:
        assert [run.value(name)[0] for name in ("mul", "mul_1")] == [2, 3]
