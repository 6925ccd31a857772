"""Quick slices of the two scripts beside this file, whose whole runs take minutes."""

import re
from pathlib import Path

HERE = Path(__file__).parent


def compared(ran):
    assert ran.status == 0, ran.out + ran.err
    cases, ops = re.search(r"(\d+) \D+, (\d+) ops, 0 differences", ran.out).groups()
    return min(int(cases), int(ops))


def test_numpys_own_tests_give_the_same_values(shell):
    files = "_core/tests/test_indexing.py", "lib/tests/test_shape_base.py"
    assert compared(shell.python(HERE / "numpy_suite.py", *files)) > 100


def test_torchs_samples_give_the_same_bits(shell):
    ops = r"masked_fill|prod|cumprod|linalg\.(cond|eig|pinv|svdvals)|nn\.functional\.(linear|cross)"
    assert compared(shell.python(HERE / "torch_samples.py", ops)) > 500
