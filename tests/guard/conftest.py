import gc

import pytest


@pytest.fixture
def small_heap():
    """Hides earlier tests' models from the searches of the heap, and makes those quick."""
    gc.freeze()
    yield
    gc.collect()  # a guard takes its hooks with it
    gc.unfreeze()
