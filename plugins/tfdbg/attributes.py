"""A node's attributes as text."""

from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from tensorstep.plugins.tfdbg.tensors import describe_tensor, dtype_name, elements
from tensorstep.plugins.tfdbg.tfdbg_pb2 import AttrValue, NodeDef, TensorProto

_SHOWN_ELEMENTS = 8


def attribute_texts(node: NodeDef) -> dict[str, str]:
    return {key: _attribute_text(node.attr[key]) for key in sorted(node.attr)}


def _attribute_text(attribute: AttrValue) -> str:
    field = attribute.WhichOneof("value")
    if field != "list":
        return _text(field, getattr(attribute, field)) if field else ""
    fields = attribute.list.ListFields()
    return f"[{', '.join(_text(field.name, item) for field, items in fields for item in items)}]"


def _text(field: str, value: Any) -> str:
    match field:
        case "s":
            return str(value.decode(errors="backslashreplace"))
        case "f":
            return str(np.float32(value))
        case "type":
            return dtype_name(value)
        case "func":
            return str(value.name)
        case "shape":
            dims = ", ".join("?" if dim.size < 0 else str(dim.size) for dim in value.dim)
            return "?" if value.unknown_rank else f"[{dims}]"
        case "tensor":
            form = dtype_name(value.dtype) + _text("shape", value.tensor_shape)
            return form + _few_elements(value)
    return str(value)


def _few_elements(tensor: TensorProto) -> str:
    try:
        reading = describe_tensor(tensor)
        if reading.absent or np.prod(reading.shape or (), dtype=float) > _SHOWN_ELEMENTS:
            return ""
        return f" {' '.join(str(elements(tensor)).split())}"
    except (DecodeError, OSError):
        return ""
