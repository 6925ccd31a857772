"""The body of a `with` block, which is traced, beside functions, which are instrumented."""

import copy
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import tensorstep as ts
from tensorstep.core.capture.run import Clock

LOOPS = """
    import sys
    import numpy as np
    import tensorstep as ts

    def repeat(function, x):
        for _ in range(2):
            x = function(x)
            print(sys.gettrace() is None)
        return x

"""


def test_tracing_rests_in_an_instrumented_loop_and_resumes_after_it(shell):
    body = """
    with ts.watch():
        x = repeat(np.negative, np.ones(2))
        print(np.log(-x))
    """
    ran = shell.python(shell.write("program.py", LOOPS + body))
    assert ran.out.startswith("True\nTrue\n")
    assert "Born in  log  at program.py:14" in ran.err


def test_a_function_made_in_the_block_is_seen_inside_such_a_loop(shell):
    body = """
    with ts.watch():
        x = repeat(lambda x: np.log(-x), np.ones(2))
        print(x)
    """
    ran = shell.python(shell.write("program.py", LOOPS + body))
    assert "Born in  log  at program.py:13" in ran.err


def test_code_that_dataclasses_generate_is_not_traced():
    @dataclass
    class Point:
        def __post_init__(self):
            self.tracer = sys._getframe(1).f_trace

    with ts.watch():
        point = Point()
    assert point.tracer is None


def test_a_caught_error_does_not_keep_the_operands_of_its_op_alive(shell):
    ran = shell.run("""
        import weakref
        import numpy as np

        x = np.ones(3)
        reference = weakref.ref(x)
        try:
            x @ np.ones(4)
        except ValueError:
            del x
        print(reference())
    """)
    assert ran.out == "None\n"


def model_runs(run):
    run.use_clock(Clock.MODEL_CALL)


def test_the_block_is_followed_after_a_model_has_run_and_its_calls_are_not_traced():
    with np.errstate(all="ignore"), ts.watch() as run:
        x = np.log(np.array([-1.0, 1.0]))
        model_runs(run)
        [(_, tracer)] = copy.deepcopy([(1, TracerSeen())])
        x[np.isnan(x)] = 0
    assert tracer is None
    assert (run.outcome.verdict, run.outcome.gaps) == (None, [])


def test_a_birth_in_the_block_after_a_model_has_run_is_blamed():
    with pytest.raises(ts.HarmError) as raised, np.errstate(all="ignore"), ts.watch() as run:
        model_runs(run)
        for _ in range(2):
            x = np.sqrt(-np.ones(2))
        print(x)
    assert raised.value.verdict.culprit.op == "sqrt"


def test_the_handler_of_an_error_from_an_untraced_call_is_named_as_unseen():
    with ts.watch() as run:
        model_runs(run)
        try:
            np.linalg.inv(np.zeros((2, 2)))
        except np.linalg.LinAlgError:
            x = np.ones(2)
        np.negative(x)
    [gap] = run.outcome.gaps
    assert "while it handled an error" in gap
    assert run.snapshot().tensors[-1].op == "negative"


class TracerSeen:
    def __deepcopy__(self, memo):
        return sys.gettrace()


def test_the_block_sees_arrays_that_are_joined_by_index_or_taken_from_pandas():
    column = pd.Series([1.0, 2.0])
    with ts.watch() as run:
        joined = np.r_[0, column.values]
        assert {"a": 1}.values() and joined.size == 3
    assert [tensor.op for tensor in run.snapshot().tensors] == ["values", "concatenate"]
