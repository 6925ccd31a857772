"""Dtypes by name, including those that NumPy lacks."""

from functools import cache
from typing import Any

import numpy as np

from tensorstep.core.errors import NotRecordedError

_EXTENDED = ("bfloat16", "float8", "float6", "float4", "int4", "uint4", "int2", "uint2")


@cache
def dtype_named(name: str) -> np.dtype[Any]:
    """The dtype of a fixed-size number. It is never one that holds Python objects."""
    try:
        if name.startswith(_EXTENDED):
            import ml_dtypes  # slow to import, so only when a value needs it

            name = getattr(ml_dtypes, name)
        dtype: np.dtype[Any] = np.dtype(name)
    except (TypeError, ValueError, AttributeError):
        raise NotRecordedError(f"NumPy cannot hold values of dtype {name}") from None
    if dtype.hasobject:
        raise NotRecordedError(f"values of dtype {name} are not recorded")
    return dtype


@cache
def name_of(dtype: np.dtype[Any]) -> str:
    """A name that dtype_named reads back; `dtype.name` is slow, and loses a string's length."""
    return dtype.str if dtype.kind in "SU" else dtype.name


@cache
def is_inexact(dtype: np.dtype[Any]) -> bool:
    """Whether values of this dtype are floating or complex."""
    return dtype.kind in "fc" or "float" in dtype.name
