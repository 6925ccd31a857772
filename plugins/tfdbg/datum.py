"""One tensor file of a version 1 dump, under tfdbg's names."""

import os
from typing import Any, Self

import numpy as np

from tensorstep.core.model import NON_FINITE, Array
from tensorstep.core.statistics import kinds_in
from tensorstep.plugins.tfdbg.damage import reading_file
from tensorstep.plugins.tfdbg.folder import (
    TensorFile,
    device_name,
    parse_tensor_path,
    read_tensor_file,
    tensor_in_event,
)
from tensorstep.plugins.tfdbg.health import is_identity, read_summary
from tensorstep.plugins.tfdbg.tensors import UNINITIALISED, Reading, describe_tensor, elements
from tensorstep.plugins.tfdbg.tfdbg_pb2 import TensorProto


class InconvertibleTensorProto:
    """A tensor that is no array: an uninitialised one, a resource or a variant."""

    def __init__(self, tensor_proto: object, initialized: bool = True) -> None:
        self._tensor_proto = tensor_proto
        self.initialized = initialized

    def __str__(self) -> str:
        return ("" if self.initialized else "Uninitialized tensor:\n") + str(self._tensor_proto)


class DebugTensorDatum:
    """One dump of one tensor. The value stays on disk until `get_tensor` is called."""

    def __init__(self, dump_root: str | os.PathLike[str], debug_dump_rel_path: str) -> None:
        device, _, rest = os.path.normpath(debug_dump_rel_path).partition(os.sep)
        scope, slash, name = rest.replace(os.sep, "/").rpartition("/")
        path = os.path.join(dump_root, debug_dump_rel_path)
        file = parse_tensor_path(device_name(device), scope + slash, name or device, path)
        if file is None:
            raise ValueError(f"{debug_dump_rel_path} is not named NODE_SLOT_DEBUGOP_TIME")
        self._take(file, os.path.getsize(path) if os.path.exists(path) else None)

    @classmethod
    def of(cls, file: TensorFile, size: int | None) -> Self:
        datum = cls.__new__(cls)
        datum._take(file, size)
        return datum

    def _take(self, file: TensorFile, size: int | None) -> None:
        self.node_name = file.node
        self.output_slot = file.slot
        self.debug_op = file.debug_op
        self.device_name = file.device
        self.timestamp = file.timestamp  # in microseconds
        self.extended_timestamp = f"{file.timestamp}{file.clash}"
        self.file_path = file.path
        self.dump_size_bytes = size

    @property
    def tensor_name(self) -> str:
        return f"{self.node_name}:{self.output_slot}"

    @property
    def watch_key(self) -> str:
        return f"{self.tensor_name}:{self.debug_op}"

    def get_tensor(self) -> Array | InconvertibleTensorProto:
        return load_tensor_from_event_file(self.file_path)

    def __repr__(self) -> str:
        return f"<DebugTensorDatum {self.watch_key!r} on {self.device_name!r} at {self.timestamp}>"


def load_tensor_from_event_file(
    event_file_path: str | os.PathLike[str],
) -> Array | InconvertibleTensorProto:
    """The tensor in one file of a dump, as an array of the caller's own."""
    with reading_file(path := os.fspath(event_file_path)):
        _, tensor, reading = read_tensor_file(path)
        return _converted(tensor, reading, path)


def load_tensor_from_event(event: Any) -> Array | InconvertibleTensorProto:
    """The tensor in an Event message."""
    with reading_file("the event"):
        tensor = tensor_in_event(event.SerializeToString())
        return _converted(tensor, describe_tensor(tensor), "")


def has_inf_or_nan(datum: DebugTensorDatum | None, tensor: object) -> bool:
    """Whether the watched tensor holds a NaN or Inf. Of a summary, it asks what that counted."""
    if isinstance(tensor, InconvertibleTensorProto):
        return False
    array, debug_op = np.asarray(tensor), getattr(datum, "debug_op", "DebugIdentity")
    if is_identity(debug_op):
        return bool(kinds_in(array))
    return bool(read_summary(debug_op, array.ravel().tolist()).kinds & NON_FINITE)


def _converted(
    tensor: TensorProto, reading: Reading, path: str
) -> Array | InconvertibleTensorProto:
    if reading.absent:
        return InconvertibleTensorProto(tensor, reading.absent != UNINITIALISED)
    return elements(tensor, path)
