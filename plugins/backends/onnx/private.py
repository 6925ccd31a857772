"""What onnxruntime does not make public."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import onnxruntime
from onnxruntime.capi import onnxruntime_inference_collection

Session = onnxruntime_inference_collection.Session  # the base class, which has the `run` methods
Bound = tuple[dict[str, Any], dict[str, Any]]  # inputs and outputs, by name


def source_of(session: Any) -> str | bytes | None:
    """The path or the bytes that a session was made from."""
    return getattr(session, "_model_path", None) or getattr(session, "_model_bytes", None)


def options_of(session: Any) -> Any:
    """The options as the program gave them, with its custom ops; None if it gave none."""
    return getattr(session, "_sess_options_initial", None)


def bound_to(binding: Any) -> Bound:
    """What an IOBinding remembers, with None for an address. Older releases remember nothing."""
    arrays, values = binding._numpy_obj_references, getattr(binding, "_bound_inputs", {})
    inputs = {name: arrays.get(name) if x is None else x for name, x in values.items()}
    return inputs, dict.fromkeys(getattr(binding, "_bound_outputs", ()))


def run_directly(session: Any, names: Sequence[str], feeds: Mapping[str, Any]) -> list[Any]:
    """`session.run`, without its checks in Python, which take longer than a small node."""
    return session._sess.run(names, feeds, None)  # type: ignore[no-any-return]


def bytes_of(value: Any) -> bytes:
    """The memory of an OrtValue on the CPU. NumPy cannot view all of their dtypes."""
    size = value.tensor_size_in_bytes()
    return ctypes.string_at(value.data_ptr(), size) if size else b""


def value_from_bytes(data: bytes, shape: Sequence[int], element_type: int) -> Any:
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(shape), element_type)
    if len(data) != value.tensor_size_in_bytes():
        raise ValueError(f"onnxruntime stores elements of type {element_type} in another way")
    if data:
        ctypes.memmove(value.data_ptr(), data, len(data))
    return value
