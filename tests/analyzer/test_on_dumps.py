"""The commands on dumps that TensorFlow wrote."""

import json
import tarfile
from pathlib import Path

import pytest

import tensorstep as ts
from tensorstep.core.grammar import quote
from tensorstep.frontends.json import to_json

DATA = Path(__file__).parents[1] / "tfdbg" / "data"


@pytest.fixture
def session_on(tmp_path):
    def session_on(name):
        with tarfile.open(DATA / f"{name}.tar.gz") as archive:
            archive.extractall(tmp_path, filter="data")
        trace = ts.open(tmp_path / name)
        return ts.Session(trace.registry, trace, script=[])

    return session_on


def show(session, line):
    response = session.execute(line)
    assert response.error is None, f"{line}: {response.error}"
    json.dumps(to_json(response.result), allow_nan=False)
    return str(response.document)


@pytest.mark.parametrize(
    "name",
    [
        "tf113_dtypes",
        "tf113_uninitialized",
        "tf222_loop",
        "tf222_runs",
        "tf222_summary",
        "tf222_two_devices",
        "v2_curt_health",
        "v2_full_tensor",
    ],
)
def test_every_command_on_every_name(session_on, name):
    session = session_on(name)
    for line in ("lt -s dump_size", "lt -f has_inf_or_nan", "summary", "ri", "pf"):
        assert show(session, line)
    for node in session.trace.sites_by_name:
        for command in ("ni -a -d -t", "li -r -c -t", "lo -r -c"):
            assert node in show(session, f"{command} {quote(node)}")
    for tensor in session.trace.tensors:
        assert tensor.name in show(session, f"history {tensor.name}")
        if tensor.has_value:
            assert tensor.name in show(session, f"pt -s -n {tensor.execution} {tensor.name}")
            assert show(session, f"ev `{tensor.name}[{tensor.execution}]`")


def test_no_float_type_escapes_the_filter(session_on):
    listed = show(session_on("tf222_dtypes"), "lt -f has_inf_or_nan")
    for dtype in ("bfloat16", "float16", "float32", "float64", "complex64", "complex128"):
        assert f" {dtype}[" in listed
    assert "unreadable" not in listed


def test_a_summary_is_read_as_facts_about_its_tensor(session_on):
    session = session_on("tf222_summary")
    assert session.trace.find("has_nan").names() == ["x:0", "root:0"]
    assert "3 NaN, 1 Inf" in show(session, "pt root")
    assert show(session, "ev `root:0:DebugNanCount`[0]") == "3"


def test_a_fed_value_goes_by_its_placeholder(session_on):
    session = session_on("tf222_runs")
    assert session.execute("pf").result.tensors.names() == ["k:0"]
    assert show(session, "pt k:0 -n 0").endswith("1e+15")


def test_an_uninitialised_variable_is_no_error(session_on):
    assert "not initialised" in show(session_on("tf113_uninitialized"), "pt ref_var")


def test_source_comes_from_the_dump(session_on):
    session = session_on("v2_full_health")
    assert "v2_visible.py" in show(session, "ls")
    assert "tf.math.log" in show(session, "ps v2_visible.py")
    assert "tf.math.log" in show(session, "ni -t Log")
