"""ONNX's protobuf messages, without the rest of the onnx package until that is needed.

The package imports ml_dtypes, which takes as long as checking a whole model.
"""

import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any


def library() -> Any:
    """The whole package, with its helpers."""
    return import_module("onnx")


def _generated() -> Any:
    """Protobuf knows a message by its descriptor, so the package may load this module again."""
    package = None if "onnx" in sys.modules else find_spec("onnx")
    folders = package and package.submodule_search_locations
    spec = PathFinder.find_spec("onnx.onnx_ml_pb2", folders) if folders else None
    if not spec or not spec.loader:
        return library()
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


_MODULE = _generated()
AttributeProto = _MODULE.AttributeProto
GraphProto = _MODULE.GraphProto
ModelProto = _MODULE.ModelProto
TensorProto = _MODULE.TensorProto
TypeProto = _MODULE.TypeProto
