"""Two traces in one session, paired by hand, so that no comparison decides what is shown."""

import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as arrays

from tensorstep.core.errors import TensorstepError
from tensorstep.core.trace.pairing import Pairing
from tensorstep.plugins.analyzer.beside import difference_of


@pytest.fixture
def pair(bench, new_bench):
    """Row by row. `theirs` are the keywords of B's tensors, and B starts with one of its own."""

    def make(*values, arrange=None, names=("x", "y"), **theirs):
        other = new_bench()
        other.add("own", [7.0])
        for a, b in values:
            bench.add(names[0], a)
            other.add(names[1], b, op="Gemm", **theirs)
        bench.add("alone")
        partners = np.array([*range(1, len(values) + 1), -1])
        bench.session.pairing = Pairing(bench.trace, other.trace, partners, ("a", "b"), arrange)
        return bench

    return make


def rows_of(text):
    return [line.split() for line in text.splitlines()]


def test_a_small_tensor_stands_beside_its_partner(pair):
    bench = pair(([3.0, 4.0, np.nan, np.inf], [3.0, 4.5, np.nan, 1.0]))
    shown = bench("pt x")
    assert "Partner b:y:0  Gemm, step 0" in shown
    assert "2 of 4 elements, 1 by a NaN or Inf; by up to 0.5, and by 0.0925 of their size" in shown
    assert rows_of(shown)[-4:] == [
        ["[0]", "3.0", "3.0"],
        ["[1]", "4.0", "4.5", "-0.5"],
        ["[2]", "nan", "nan"],
        ["[3]", "inf", "1.0", "inf"],
    ]
    assert "Every element is equal." in bench("pt x[::2]")
    assert "no partner" in bench("pt alone")


def test_a_large_one_lists_the_elements_that_differ_most(pair):
    a = np.ones((3, 400_000), np.float32)
    b = a.copy()
    b[0, :20], b[2, 9], b[1, 5] = 1.5, -2, np.nan
    difference = pair((a, b)).data("pt x")["partner"]["difference"]
    assert [found["at"] for found in difference["furthest"]][:3] == [[1, 5], [2, 9], [0, 0]]
    assert (difference["unequal"], difference["largest"]) == (22, 3)
    assert difference["relative"] == pytest.approx(math.sqrt(14 / (a.size + 27)))


def test_the_partner_is_laid_out_as_the_tensor_is(pair):
    a = np.arange(6.0).reshape(2, 3)
    bench = pair((a, a.T + np.arange(2)), arrange=lambda row, value: value.T)
    assert "Every element is equal." in bench("pt x[0]")
    assert bench.data("pt x[1]")["partner"]["stats"]["max"] == 6
    assert bench.data("ev `partner:x` - `x`")["value"] == [[0, 0, 0], [1, 1, 1]]
    assert bench.data("ev `b:y`.shape, `a:x`.shape")["value"] == [[3, 2], [2, 3]]


def test_what_cannot_be_compared_is_never_called_equal(pair):
    bench = pair(([1.0, 2.0], [1.0, 2.0]), keep="stats")
    assert "not compared: the value of y:0 was not kept" in bench("pt x")
    assert "not kept" in bench.error("ev `partner:x`")
    assert "alone:0 has no partner in b" in bench.error("ev `partner:alone`")


def test_shapes_are_not_broadcast(pair):
    bench = pair(([1.0, 1.0], [1.0]))
    assert "b:y:0 is float64[1], which does not fit float64[2]" in bench("pt x")


def test_damage_costs_only_the_partner(pair):
    bench = pair(([1.0, 1.0], [1.0, 1.0]), damage=TensorstepError("damaged"))
    assert bench.data("pt x")["value"] == [1, 1]
    assert "not compared: damaged" in bench("pt x")


def test_each_execution_has_its_own_partner_and_every_link_works(pair):
    bench = pair(([1.0], [10.0]), ([2.0], [20.0]))
    assert bench.data("ev `partner:x[1]` + `b:y[0]` + `x[0]`")["value"] == [31]
    pending, seen = ["lt", "history b:y", "plot b:y", "hist b:y", "pt b:y"], set()
    while pending:
        seen.add(line := pending.pop())
        bench(line)
        lines = bench.session.execute(line).document.lines()
        pending += {span.link for spans in lines for span in spans} - seen - {None}
    assert {"pt -n 0 b:y:0", "pt -n 1 b:y:0"} <= seen
    assert bench.data("pt -n 1 b:y[0]")["value"] == 20
    assert "b has one, which is b:own here" in bench.error("pt own")
    assert bench.session.complete("ev `b:o") == ["`b:own:0`"]
    for command in ("pt", "history", "plot", "hist", "heatmap"):
        assert bench.session.complete(f"{command} b:o") == ["b:own:0"]
    assert bench.session.complete("pt a:o") == []


def test_a_tensor_called_b_keeps_its_name(pair):
    bench = pair(([1.0], [2.0]), names=("b", "b"))
    assert bench.data("ev `b:0`[0], `b:b:0`[0], `b`[0], `partner:b`[0]")["value"] == [1, 2, 1, 2]
    assert bench.data("pt b:0[0]")["value"] == 1


def test_without_a_pair_the_way_to_one_is_told(bench):
    bench.add("x")
    assert "`diff OTHER`" in bench.error("ev `partner:x`")


@pytest.mark.parametrize(
    ("a", "b", "unequal"),
    [
        (np.array([2**62, 5]), np.array([2**62 + 1, 5]), 1),
        (np.array([0], np.uint8), np.array([255], np.uint8), 1),
        (np.array([True, False]), np.array([1.0, 1.0]), 1),
        (np.array(["a", "b"]), np.array(["a", "c"]), 1),
        (np.array([1j, 2]), np.array([-1j, 2]), 1),
        (np.array([1.5, 0.1], np.float32), np.array([1.5, 0.1], ml_dtypes.bfloat16), 1),
        (np.array([1e308, -0.0]), np.array([-1e308, 0.0]), 1),
        (np.array(1.0), np.array(2.0), 1),
        (np.zeros((0, 2)), np.zeros((0, 2)), 0),
    ],
)
def test_any_dtype_and_shape(pair, a, b, unequal):
    bench = pair((a, b))
    assert bench.data("pt x")["partner"]["difference"]["unequal"] == unequal
    assert ("Unequal: 1 of" in bench("pt x")) == bool(unequal)


@settings(deadline=None, database=None, derandomize=True)
@given(arrays.arrays(np.float32, st.tuples(st.just(2), st.integers(0, 4), st.integers(1, 9))))
def test_the_difference_is_what_numpy_finds(both):
    with np.errstate(all="ignore"):
        a, b = both.astype(np.float64)
    found, finite = difference_of(*both), np.isfinite(a) & np.isfinite(b)
    unequal = ~np.isclose(a, b, 0, 0, equal_nan=True)
    assert (found.unequal, found.non_finite) == (unequal.sum(), (unequal & ~finite).sum())
    assert found.largest == np.abs(a[finite] - b[finite]).max(initial=0)
    if found.largest:
        norms = [np.linalg.norm(side) for side in (a[finite] - b[finite], a[finite], b[finite])]
        assert found.relative == pytest.approx(norms[0] / max(norms[1:]))
    assert len(found.furthest) == min(unequal.sum(), 8)
    assert all(unequal[twins.at] for twins in found.furthest)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_the_relative_difference_holds_at_any_scale(scale):
    found = difference_of(np.array([3.0, 4.0]) * scale, np.array([3.0, 3.0]) * scale)
    assert found.relative == pytest.approx(0.2)
