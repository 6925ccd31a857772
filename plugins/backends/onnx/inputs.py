"""The inputs of `tensorstep run MODEL.onnx`: from files, or random ones."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensorstep.core.dtypes import is_inexact
from tensorstep.core.errors import TensorstepError, describe, unknown
from tensorstep.core.faults import notice
from tensorstep.core.model import Array
from tensorstep.core.wording import format_type
from tensorstep.plugins.backends.onnx.expectations import Expectations, Expected
from tensorstep.plugins.backends.onnx.messages import library
from tensorstep.plugins.backends.onnx.tensors import stored_array

_SEED = 0
_MOST_RANDOM = 1 << 30  # elements
_NEVER_ZERO = re.compile(r"mask|len|size|shape", re.IGNORECASE)


def from_files(given: Sequence[str], expectations: Expectations) -> dict[str, Array]:
    feeds: dict[str, Array] = {}
    for name, array in (pair for text in given for pair in _named_arrays(text, expectations)):
        if name in feeds:
            raise TensorstepError(f"the input {name} is given twice")
        expected = expectations.inputs.get(name)
        if expected and expected.dtype is None:
            raise TensorstepError(_needs_script(expected))
        feeds[name] = _converted(name, array, expected.dtype) if expected else array
    if misfit := expectations.misfit(feeds):
        raise TensorstepError(misfit)
    return feeds


def at_random(dims: Sequence[str], expectations: Expectations) -> dict[str, Array]:
    """Values that hardly any model can object to: floats in (0, 1), and integers 0 or 1."""
    shapes = (each.shape or () for each in expectations.required)
    symbols = dict.fromkeys(
        (size for shape in shapes for size in shape if isinstance(size, str)), 1
    )
    chosen = dict(_size(text, list(symbols)) for text in dims)
    generator, feeds = np.random.default_rng(_SEED), {}
    for each in expectations.required:
        if (dtype := each.dtype) is None:
            raise TensorstepError(_needs_script(each))
        if each.shape is None:
            raise TensorstepError(f"the model gives no shape for {each.name}; use --input")
        shape = [chosen.get(size, 1) if isinstance(size, str) else size for size in each.shape]
        if np.prod(shape, dtype=float) > _MOST_RANDOM:
            raise TensorstepError(f"a random {each.name} of shape {shape} is too large")
        array: Array
        if is_inexact(dtype):
            array = generator.uniform(0.01, 1, shape)
        elif dtype.hasobject:
            array = np.full(shape, "text")
        else:  # a mask of zeros or a length of 0 would be a fault of our making
            is_count = np.prod(shape) == 1 or _NEVER_ZERO.search(each.name)
            array = generator.integers(1 if is_count else 0, 2, shape)
        feeds[each.name] = np.asarray(array).astype(dtype)
    if feeds:
        forms = [f"{name} {format_type(x.dtype.name, x.shape)}" for name, x in feeds.items()]
        unset = ", ".join(symbol for symbol in symbols if symbol not in chosen)
        hint = f"; --dim sets {unset}" if unset else ""
        notice(f"no --input, so using random inputs (seed {_SEED}): {', '.join(forms)}{hint}")
    return feeds


def _size(text: str, symbols: list[str]) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not re.fullmatch(r"\d{1,12}", size):
        raise TensorstepError(f"--dim takes NAME=SIZE, as in batch=8, and not {text!r}")
    if name not in symbols:
        raise TensorstepError(unknown("symbolic size", name, symbols))
    return name, int(size)


def _named_arrays(text: str, expectations: Expectations) -> Iterator[tuple[str, Array]]:
    name, path = ("", text) if os.path.exists(text) or "=" not in text else text.split("=", 1)
    arrays = _read(path)
    if len(arrays) > 1 and name:
        if name not in arrays:
            raise TensorstepError(f"{path} has {unknown('array', name, list(arrays))}")
        arrays = {name: arrays[name]}
    if len(arrays) != 1:
        yield from arrays.items()
        return
    [(own, array)], required = arrays.items(), expectations.required
    if not name and own in ("", "arr_0"):
        if len(required) != 1:
            problem = f"say which input {path} is, as in --input NAME={path}"
            raise TensorstepError(expectations.complaint(problem))
        own = required[0].name
    yield name or own, array


def _read(path: str) -> dict[str, Array]:
    """By the names that the file gives them."""
    try:
        if path.endswith(".pb"):
            tensor = library().load_tensor(path)
            return {tensor.name: stored_array(tensor, os.path.dirname(path))}
        with open(path, "rb") as file:
            if not file.read(6).startswith((b"\x93NUMPY", b"PK")):
                raise TensorstepError("it is no .npy, .npz or .pb file")
            file.seek(0)
            loaded = np.load(file, allow_pickle=False)
            arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        if not all(isinstance(array, np.ndarray) for array in arrays.values()):
            raise TensorstepError("it holds other things than arrays")
        return arrays
    except Exception as error:
        cause = getattr(error, "strerror", None) or describe(error)
        raise TensorstepError(f"cannot read {path}: {cause}") from None


def _converted(name: str, array: Array, dtype: Any) -> Array:
    """In the model's dtype, if that at most rounds it. A .npy file cannot even hold bfloat16."""
    if dtype.hasobject:
        return array.astype(str).astype(object) if array.dtype.kind in "SU" else array
    if array.dtype.kind == "V" and not array.dtype.names and array.itemsize == dtype.itemsize:
        return array.view(dtype) if dtype.isbuiltin == 2 else array  # as np.save leaves bfloat16
    if array.dtype == dtype or array.dtype.kind not in "biuf":
        return array
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
        kept = np.isfinite(cast) == np.isfinite(array) if is_inexact(dtype) else cast == array
    if not kept.all():
        return array
    if array.dtype.name != dtype.name:  # and not only its byte order
        notice(f"the input {name} was converted from {array.dtype.name} to {dtype.name}")
    return cast


def _needs_script(expected: Expected) -> str:
    return f"the input {expected} is no tensor; run a script that calls the model"
