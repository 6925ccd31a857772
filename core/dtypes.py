"""Dtypes by name, including those that NumPy lacks."""

import re
from functools import cache
from typing import Any

import numpy as np

from tensorstep.core.errors import NotRecordedError

_EXTENDED = ("bfloat16", "float8_", "float6_", "float4_", "int4", "uint4", "int2", "uint2")
_EXACT = ("bool", "int", "uint", "qint", "quint")
_NO_NUMBERS = (
    "str",
    "bytes",
    "resource",
    "variant",
    "object",
    "void",
    "date",
    "time",
    "<U",
    ">U",
    "|S",
)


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


def holds_numbers(name: str) -> bool:
    """Whether a dtype of this name may. Asking by name needs no import, and no value."""
    return not name.startswith(_NO_NUMBERS)


def holds_floats(name: str) -> bool:
    """Whether a dtype of this name may be floating or complex; an unknown one may."""
    return holds_numbers(name) and not name.startswith(_EXACT)


def item_size(name: str) -> int | None:
    """The bytes of one number of this dtype, as NumPy holds it."""
    bits = re.match(r"[a-z]+(\d{1,3})", name) if holds_numbers(name) else None
    return max(int(bits[1]) // 8, 1) if bits else 1 if name == "bool" else None
