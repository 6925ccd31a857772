import itertools

import pytest

import tensorstep as ts
from tensorstep.plugins.diff.api import diff


@pytest.fixture
def record(tmp_path):
    """Runs a function under the recorder, and gives the path of its trace."""
    numbers = itertools.count()

    def record(function, *args, values=True, **kwargs):
        path = tmp_path / f"{next(numbers)}.tstep"
        with ts.record(path, values=values):
            function(*args, **kwargs)
        return path

    return record


@pytest.fixture
def compare(record):
    """Compares two functions on the same arguments."""

    def compare(first, second, *args, values=True, **options):
        a, b = (record(function, *args, values=values) for function in (first, second))
        return diff(a, b, **options)

    return compare
