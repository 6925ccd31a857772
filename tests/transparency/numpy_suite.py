"""NumPy's own tests, plain and under ts.watch: the same outcomes, and the same compared values.

    python tests/transparency/numpy_suite.py [_core/tests/test_numeric.py ...]

The installed tests are copied to a temporary folder, so that they count as the user's code and each
of their operations is an op. Not compared are tests that differ between two plain runs, and those
that count references: a record refers to shared objects, such as the 1 in a shape.
"""

import hashlib
import json
import random
import shutil
import subprocess
import sys
import tempfile
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import pytest
from numpy.testing._private import utils as assertions

import tensorstep as ts

SLICE = [
    f"{package}/tests/test_{name}.py"
    for package, names in {
        "_core": "api einsum function_base indexing item_selection memmap numeric records "
        "regression shape_base ufunc umath",
        "fft": "pocketfft",
        "lib": "arraysetops function_base histograms index_tricks shape_base twodim_base",
        "linalg": "linalg",
        "ma": "core extras",
        "matrixlib": "defmatrix",
        "polynomial": "polynomial",
        "random": "generator_mt19937",
    }.items()
    for name in names.split()
]


class Notes:
    """A pytest plugin that notes each test's outcome, and a digest of the arrays it compared."""

    def __init__(self):
        self.outcomes, self.digests, self.digest = {}, {}, hashlib.sha1()
        compare, unseeded = assertions.assert_array_compare, np.random.default_rng

        def noting(comparison, actual, *args, **kwargs):
            if type(actual) is np.ndarray and actual.dtype.char in "?bhilqBHILQefdFD":
                self.digest.update(actual.tobytes())
            return compare(comparison, actual, *args, **kwargs)

        assertions.assert_array_compare = noting
        np.random.default_rng = lambda seed=0: unseeded(seed)

    def pytest_collection_finish(self):
        sys.getrefcount = lambda _: pytest.skip("counts references")

    def pytest_runtest_setup(self):
        self.digest = hashlib.sha1()
        np.random.seed(0)
        random.seed(0)

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.outcomes[report.nodeid] = report.outcome
            self.digests[report.nodeid] = self.digest.hexdigest()


def run_tests(folder, mode):
    notes = Notes()
    words = ["-q", "--assert=plain", "--import-mode=importlib", "-m", "not slow", "--tb=line"]
    with suppress(ts.HarmError), ts.watch() if mode == "watched" else nullcontext() as run:
        pytest.main([*words, "-p", "no:cacheprovider", "-W", "ignore", folder], plugins=[notes])
    found = {"ops": run and run.outcome.ops, "gaps": run and run.outcome.gaps, **vars(notes)}
    Path(folder, f"{mode}.json").write_text(json.dumps(found, default=str))


def main(files):
    with tempfile.TemporaryDirectory() as folder:
        for file in files:
            shutil.copy(
                Path(np.__file__).parent / file, Path(folder, "test_" + file.replace("/", "_"))
            )
        runs = []
        for mode in ("plain", "again", "watched"):
            command = [sys.executable, Path(__file__).resolve(), "--in", folder, mode]
            shown = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            runs.append(json.loads(Path(folder, f"{mode}.json").read_text()))
    plain, again, watched = runs
    differing = [
        f"{test}: {what} differ"
        for what in ("outcomes", "digests")
        for test, expected in plain[what].items()
        if again[what].get(test) == expected != watched[what].get(test)
    ]
    if differing:
        print(shown.stdout, *differing, sep="\n")
    unchecked = [gap for gap in watched["gaps"] if "could not be checked" in gap]
    passed = sum(outcome == "passed" for outcome in plain["outcomes"].values())
    print(*unchecked, sep="\n")
    print(f"{passed} tests passed, {watched['ops']} ops, {len(differing)} differences")
    return bool(differing or unchecked or not passed)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--in"]:
        run_tests(*sys.argv[2:])
    else:
        sys.exit(main(sys.argv[1:] or SLICE))
