"""A script may set its thread count before it imports NumPy, but we have imported it already."""

import os

_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")  # by precedence


class ThreadCount:
    """The count decides how sums are split, and so how they round."""

    def __init__(self) -> None:
        self._as_loaded: str | None = _wanted()

    def apply(self) -> None:
        """The program's first import of NumPy is next."""
        if self._as_loaded is not None and (wanted := _wanted()) != self._as_loaded:
            from threadpoolctl import threadpool_limits

            if wanted.isdecimal() and int(wanted):
                threadpool_limits(int(wanted), "blas")
        self._as_loaded = None


def _wanted() -> str:
    return next((os.environ[name] for name in _VARIABLES if os.environ.get(name)), "")
