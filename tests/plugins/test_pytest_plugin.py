"""`pytest --tensorstep`."""

import re
import subprocess
import sys

import pytest

HELPERS = """
import numpy as np

def normalise(x):
    return x / x.sum()
"""
CONFTEST = """
import sys
import numpy as np
import pytest

sys.settrace(lambda *event: None)  # as a coverage tool does

@pytest.fixture
def spoilt():
    return np.log(np.ones(2) - 2)
"""
TESTS = """
import unittest
import numpy as np
import pytest
import torch
from helpers import normalise

def test_body():
    x = np.sqrt(np.ones(2) - 2)
    assert np.allclose(x, 0)

def test_inside_assert():
    assert np.arccos(np.float64(2)) < 1

def test_helper():
    np.testing.assert_allclose(normalise(np.zeros(2)), 0.5)

def test_fixture(spoilt):
    assert (spoilt + 1).sum() == 2

class TestOld(unittest.TestCase):
    def test_method(self):
        self.assertAlmostEqual(np.arcsin(np.ones(2) * 2).sum(), 1)

def train():
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    (model(torch.ones(2)) - 99).log().sum().backward()
    optimizer.step()

def test_training():
    train()

@pytest.mark.no_tensorstep
def test_left_alone():
    train()

def test_expected_nan():
    assert np.isnan(np.sqrt(np.ones(2) - 2)).all()

def test_healthy():
    assert np.exp(np.log(np.zeros(2))).sum() == 0

def test_shapes():
    torch.ones(2, 3) @ torch.ones(4, 5)

def test_other_failure():
    assert np.ones(2).sum() == 3

@pytest.mark.skip
def test_skipped():
    pass

@pytest.mark.xfail(strict=True)
def test_known():
    assert np.sqrt(np.ones(2) - 2).sum() == 0
"""


def run_pytest(folder, *words):
    command = [sys.executable, "-m", "pytest", "-rA", "-Wignore::RuntimeWarning", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    for name, source in {"helpers": HELPERS, "conftest": CONFTEST, "test_it": TESTS}.items():
        (folder / f"{name}.py").write_text(source)
    ran = run_pytest(folder, "--tensorstep")
    assert ran.returncode == 1 and not ran.stderr, ran
    return ran.stdout


def report_of(output, test):
    return re.search(rf"(?ms)^_+ {test} _+$(.*?)^(_+ \S+ _+|=+ .* =+)$", output)[1]


@pytest.mark.parametrize(
    ("test", "op", "file", "text"),
    [
        ("test_body", "sqrt", "test_it.py", "x = np.sqrt"),
        ("test_inside_assert", "arccos", "test_it.py", "assert np.arccos"),
        ("test_helper", "div", "helpers.py", "x / x.sum()"),
        ("test_fixture", "log", "conftest.py", "np.log"),
        ("TestOld.test_method", "arcsin", "test_it.py", "np.arcsin"),
        ("test_training", "log", "test_it.py", ".log()"),
    ],
)
def test_the_verdict_is_in_the_tests_report(output, test, op, file, text):
    report = report_of(output, test)
    assert re.search(rf"Born in +\w*{op}\w* +at {file}:\d+.*\n.*{re.escape(text)}", report), report
    assert f"FAILED test_it.py::{test.replace('.', '::')}" in output


def test_other_tests_end_as_they_would(output):
    for test in ("test_left_alone", "test_expected_nan", "test_healthy"):
        assert f"PASSED test_it.py::{test}\n" in output
    assert "8 failed, 3 passed, 1 skipped, 1 xfailed in" in output
    report = report_of(output, "test_other_failure")
    assert "assert np.float64(2.0) == 3" in report and "Born in" not in report


def test_an_op_that_raised_is_shown_with_its_operands(output):
    assert "Operand 2 is float32[4, 5]" in report_of(output, "test_shapes")


def test_verdicts_come_back_from_the_workers_of_xdist(tmp_path):
    (tmp_path / "test_it.py").write_text(
        f"{HELPERS}def test_it(): assert normalise(np.zeros(1)) > 0"
    )
    ran = run_pytest(tmp_path, "--tensorstep", "-n1")
    assert "Born in  div" in ran.stdout and "in 1 test, harm in 1." in ran.stdout, ran.stdout


def test_the_summary_tells_what_was_checked(output):
    assert re.search(r"\d+ ops checked in 12 tests, harm in 7\.\n=", output), output
    assert "test_it.py::test_known did not fail, but:\nNaN" in output


def test_without_the_flag_nothing_heavy_is_imported(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import sys\n"
        "def test_it():\n"
        "    assert 'tensorstep.pytest_plugin' in sys.modules\n"
        "    assert not {'numpy', 'torch', 'tensorstep.core.registry'} & sys.modules.keys()\n"
    )
    ran = run_pytest(tmp_path)
    assert ran.returncode == 0 and "ops checked" not in ran.stdout, ran.stdout


def test_a_wrong_setting_is_a_usage_error(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.tensorstep]\nwacth = 'x'")
    ran = run_pytest(tmp_path, "--tensorstep")
    assert ran.returncode == 4 and "no setting named 'wacth'" in ran.stderr
