"""Between NumPy and ONNX: types, stored tensors, and the dtypes that onnxruntime cannot convert.

An *item* is what flows along an edge: an array, a list (a sequence), a dict (a map) or None (an
empty optional). Its *kind* is its type as onnxruntime spells it, such as `seq(tensor(float))`.
"""

import math
import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from tensorstep.core.errors import TensorstepError
from tensorstep.core.model import Array
from tensorstep.plugins.backends.onnx import private

_ELEMENTS = {name.lower(): number for name, number in TensorProto.DataType.items()}
_PACKED = ("int4", "uint4", "int2", "uint2", "float4", "float6")  # several elements to a byte


@cache
def dtype_of(kind: str) -> np.dtype[Any] | None:
    """The dtype of a tensor, or of an optional one; None for any other kind."""
    outer, inner = _split(kind)
    if outer == "optional":
        return dtype_of(inner)
    return np.dtype(helper.tensor_dtype_to_np_dtype(_element(inner))) if outer == "tensor" else None


@cache
def kind_of(dtype: np.dtype[Any]) -> str:
    return f"tensor({TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype)).lower()})"


def type_proto(kind: str, shape: Sequence[int | None] | None = None) -> Any:
    outer, inner = _split(kind)
    match outer:
        case "optional":
            return helper.make_optional_type_proto(type_proto(inner, shape))
        case "seq":
            return helper.make_sequence_type_proto(type_proto(inner))
        case "map":
            key, _, value = inner.partition(",")
            return helper.make_map_type_proto(_element(key), type_proto(value))
    return helper.make_tensor_type_proto(_element(inner or outer), shape)


def is_foreign(dtype: np.dtype[Any] | None) -> bool:
    """Whether it is one that NumPy itself lacks, such as bfloat16."""
    return dtype is not None and dtype.isbuiltin == 2


def as_item(given: Any, kind: str) -> Any:
    """What onnxruntime takes or gives for a value of this kind, as an item."""
    dtype = dtype_of(kind)
    if isinstance(given, onnxruntime.OrtValue):
        if not is_foreign(dtype) or given.device_name().lower() != "cpu":
            return as_item(given.numpy(), kind) if given.has_value() else None
        stored = TensorProto(dims=given.shape(), data_type=given.element_type())
        stored.raw_data = private.bytes_of(given)
        return numpy_helper.to_array(stored)
    if dtype is None or given is None:
        return given
    if is_foreign(dtype) and isinstance(given, np.ndarray) and given.dtype == np.uint8:
        return given.view(dtype)  # 8-bit floats come as bytes
    return np.asarray(given, dtype)


def as_feed(item: Any) -> Any:
    """An item as `session.run` takes it."""
    return as_ort_value(item) if isinstance(item, np.ndarray) and is_foreign(item.dtype) else item


def as_ort_value(item: Any) -> Any:
    if isinstance(item, onnxruntime.OrtValue):
        return item
    if not is_foreign(item.dtype):
        return onnxruntime.OrtValue.ortvalue_from_numpy(np.asarray(item, order="C"))
    stored = numpy_helper.from_array(item)
    return private.value_from_bytes(stored.raw_data, item.shape, stored.data_type)


def stored_array(tensor: Any, folder: str) -> Array:
    """The elements of a TensorProto. External ones are mapped, and so take no memory."""
    if tensor.data_location != TensorProto.EXTERNAL:
        return np.asarray(numpy_helper.to_array(tensor))
    dtype, shape = np.dtype(helper.tensor_dtype_to_np_dtype(tensor.data_type)), tuple(tensor.dims)
    if dtype.name.startswith(_PACKED):
        return np.asarray(numpy_helper.to_array(made_internal(tensor, folder)))
    data = _external_bytes(tensor, folder)[: math.prod(shape) * dtype.itemsize]
    array: Array = np.asarray(data).view(dtype).reshape(shape)
    return array if array.flags.aligned else array.copy()


def sparse_array(sparse: Any, folder: str) -> Array:
    values, indices = stored_array(sparse.values, folder), stored_array(sparse.indices, folder)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape)] = (
        values
    )
    return dense


def made_internal(tensor: Any, folder: str) -> Any:
    inside = TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
    inside.raw_data = _external_bytes(tensor, folder).tobytes()
    return inside


def _external_bytes(tensor: Any, folder: str) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    path, start = os.path.join(folder, location), int(entries.get("offset", 0))
    if os.path.isabs(location) or os.path.normpath(location).split(os.sep)[0] == os.pardir:
        raise TensorstepError(f"its external data {location} lies outside its folder")
    if not os.path.isfile(path):
        raise TensorstepError(f"its external data {path} is missing")
    size = os.path.getsize(path)
    length = int(entries.get("length", size - start))
    if not 0 <= start <= start + length <= size:
        raise TensorstepError(f"its external data {path} is cut short")
    return np.memmap(path, np.uint8, "r", start, (length,)) if length else np.zeros(0, np.uint8)


def _split(kind: str) -> tuple[str, str]:
    outer, _, inner = kind.strip().partition("(")
    return outer, inner[:-1]


def _element(name: str) -> int:
    return int(_ELEMENTS[name.strip().lower()])
