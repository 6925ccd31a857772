import json
import re

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as arrays

from tensorstep.core.dtypes import name_of
from tensorstep.core.model import Site
from tensorstep.core.registry import Registry
from tensorstep.core.session import Session
from tensorstep.core.statistics import kinds_in, statistics
from tensorstep.core.trace.columns import Columns, Form, stats_columns
from tensorstep.core.trace.trace import Trace
from tensorstep.core.verdict import Outcome
from tensorstep.frontends.json import to_json

pytestmark = pytest.mark.filterwarnings("error")
REGISTRY = Registry()


def respond(line, *values, name="x", measured=True, kept=True):
    """A command on a trace in which the tensor has one of these values in each step."""
    values, numbers = [np.asarray(value) for value in values], range(len(values))
    columns = {"step": numbers, "execution": numbers, "value": [0 if kept else -1] * len(values)}
    columns |= {"kinds": [kinds_in(value) for value in values]}
    columns |= stats_columns([statistics(value) for value in values]) if measured else {}
    forms, table = (
        [Form(name_of(values[0].dtype), values[0].shape)],
        Columns.of(len(values), columns),
    )
    trace = Trace([Site(name, "op")], forms, table, lambda row, at: values[row][at], Outcome())
    return Session(REGISTRY, trace, script=[]).execute(line)


def drawn(*arguments, **options):
    response = respond(*arguments, **options)
    text = str(response.document)
    assert response.error is None
    json.dumps(to_json(response.result), allow_nan=False)
    return response.result, text


def bars(text):
    found = re.findall(r"^ *(.+?) +([\d,]+) │", text, re.MULTILINE)
    return {" ".join(label.split()): int(count.replace(",", "")) for label, count in found}


def test_hist_counts_as_numpy_does():
    value = np.random.default_rng(0).normal(size=200_000).astype(np.float32)
    result, text = drawn("hist x", value)
    assert result.counts == np.histogram(value.astype(float), result.edges)[0].tolist()
    assert bars(text)["0 to 1"] == np.count_nonzero((value >= 0) & (value < 1))


@pytest.mark.parametrize(
    ("line", "value", "expected"),
    [
        (
            "hist x -b 2",
            [0, 1, 2, np.nan, -np.inf],
            {"-Inf": 1, "0 to 1": 1, "1 to 2": 2, "NaN": 1},
        ),
        ("hist x", [2.5, 2.5, np.inf], {"2.5": 2, "Inf": 1}),
        ("hist x", [np.nan], {"NaN": 1}),
        ("hist x -b 2", [1000.0, 3000.0], {"1000 to 2000": 1, "2000 to 3000": 1}),
        ("hist x", [True, False, True], {"0": 1, "1": 2}),
        ("hist x -b 2", [0, 4, 5, 9, 9], {"0 to 4": 2, "5 to 9": 3}),
        ("hist x", [3 + 4j], {"5": 1}),
        ("hist x", np.ones(2, ml_dtypes.bfloat16), {"1": 2}),
        ("hist x[1, 1:]", [[1, 2, 3], [4, 5, 5]], {"5": 2}),
        ("hist -l x", [0, -0.5, 5, -7], {"0": 1, "0.1 to 1": 1, "1 to 10": 2}),
    ],
)
def test_hist(line, value, expected):
    assert bars(drawn(line, value)[1]) == expected


def test_the_last_execution_is_drawn_unless_another_is_chosen():
    assert bars(drawn("hist x", [1], [2])[1]) == {"2": 1}
    assert bars(drawn("hist x -n 0", [1], [2])[1]) == {"1": 1}


def test_heatmap_marks_by_letter():
    _, text = drawn("heatmap x", [[0, 5, 10], [np.nan, np.inf, -np.inf]])
    assert text.splitlines()[-2:] == ["0 ··▒▒██", "1 NN++--"]
    assert "0 ··░░▒▒▓▓██ 10   N NaN   + Inf   - -Inf" in text


def test_pooling_loses_no_spike_and_no_nan():
    value = np.ones((3, 3200, 1280), np.float32)
    value[2, 3199, 1279], value[1, 150, 25], value[0, 1000, 0] = np.nan, -9, -np.inf
    result, text = drawn("heatmap x", value)
    expected = np.ones((32, 128))
    expected[31, 127], expected[1, 2], expected[10, 0] = np.nan, 9, -np.inf
    np.testing.assert_array_equal(result.cells, expected)
    assert "100 x 20 elements, over all of [3]" in text
    assert [text.count(mark) for mark in ("N\n", "█·", " -·")] == [0, 1, 1]
    assert text.endswith("·N")


def test_a_long_vector_is_one_row():
    value = np.ones(128 * 30_000, np.float16)
    value[100 * 30_000] = np.inf
    assert drawn("heatmap x", value)[0].cells.tolist() == [[1] * 100 + [np.inf] + [1] * 27]


def test_plot_of_a_number():
    result, text = drawn("plot x", 4.0, 3.0, 2.0, 1.0, np.nan)
    np.testing.assert_array_equal(result.curves["value"], [4, 3, 2, 1, np.nan])
    assert re.findall(r"(\d) ┤", text) == ["4", "3", "2", "1"]
    assert "First non-finite in step 4" in text
    assert re.search(r"└─+!\n", text)


def test_plot_measures_values_that_have_no_statistics():
    result, _ = drawn("plot x", [1.0, 3.0], [2.0, 6.0], measured=False)
    curves = {name: curve.tolist() for name, curve in result.curves.items()}
    assert curves == {"min": [1, 2], "mean": [2, 4], "max": [3, 6]}


def test_an_explosion_gets_a_logarithmic_scale():
    values = [[-(10.0**power), 0.5] for power in range(7)]
    result, text = drawn("plot x", *values)
    assert list(result.curves) == ["abs_max"]
    assert re.findall(r"(\S+) ┤", text) == ["1e+06", "1e+04", "100", "1"]
    assert list(drawn("plot x --linear", *values)[0].curves) == ["min", "mean", "max"]


def test_a_long_plot_keeps_its_spike():
    _, text = drawn("plot x", *[9.0 if step == 1234 else 1.0 for step in range(3000)])
    assert re.search(r"9 ┤ +\S+\n", text)


@settings(deadline=None, max_examples=60, derandomize=True)
@given(
    arrays.arrays(
        st.sampled_from(["f2", "f4", "f8", "i1", "i8", "u8", "?", "c16"]),
        arrays.array_shapes(min_dims=1, max_dims=4, max_side=5),
    )
)
def test_any_numbers_can_be_drawn(value):
    for line in ("hist x", "hist -l x"):
        text = drawn(line, value)[1]
        assert sum(map(int, re.findall(r"(\d+) │", text))) == value.size
    for line, values in ("heatmap x", [value]), ("plot x", value):
        assert max(map(len, drawn(line, *values)[1].splitlines()[2:])) <= 120


@pytest.mark.parametrize(
    ("line", "value", "options", "cause"),
    [
        ("hist x", ["a"], {}, "only numbers"),
        ("heatmap x[:0]", [1], {}, "x:0[:0] has no elements"),
        ("heatmap x[4]", [1], {}, "out of bounds"),
        ("hist x -b 0", [1], {}, "1 to 1000 bins"),
        ("hist y", [1], {}, "no tensor named 'y'"),
        ("hist x", [1], {"kept": False}, "--record values"),
        ("plot x", [1], {"kept": False, "measured": False}, "holds no statistics"),
        ("plot x --log", [-1], {}, "needs positive"),
        ("path", [1], {}, "no culprit"),
        ("path x", [1], {}, "x holds no NaN or Inf"),
    ],
)
def test_refusals(line, value, options, cause):
    assert cause in respond(line, value, **options).error


@pytest.mark.parametrize("command", ["hist", "heatmap", "plot"])
def test_a_name_stays_text(command):
    _, text = drawn(rf'{command} "a \x1b[2J"', [1.0], name="a \x1b[2J")
    assert text.startswith(r"a \x1b[2J:0")


def test_path_follows_the_bad_values_from_the_culprit_to_the_harm(shell):
    program = """
        import torch

        w = torch.nn.Parameter(torch.tensor([4.0, -1.0]))
        optimizer = torch.optim.SGD([w], lr=0.1)
        x = w.sqrt()
        aside = x.cos()
        for _ in range(10):
            x = x.tanh()
        loss = x.sum()
        loss.backward()
        optimizer.step()
    """
    live = shell.run(program, "-c", "path -a").out
    assert re.findall(r"● (\w+)", live) == ["sqrt", *["tanh"] * 10, "sum"]
    shell.run(program, "-o", "run.tstep")
    recorded = shell.tensorstep("open", "run.tstep", "-c", "path", "-c", "path cos").out
    assert re.search(r"╭─○ \S+\n● sqrt:0 +program.py:5 +1 NaN +born here", recorded)
    assert "┊ 4 more ops" in recorded
    assert re.findall(r"● (\w+)", recorded) == ["sqrt", *["tanh"] * 6, "sum", "sqrt", "cos"]
