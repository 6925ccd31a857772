"""tfdbg's DebugDumpDir and ExpressionEvaluator, over a Trace."""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, TypeVar

from tensorstep.core.document import printable
from tensorstep.core.errors import NotRecordedError, TensorstepError
from tensorstep.core.model import NON_FINITE
from tensorstep.core.namespace import Namespace
from tensorstep.core.registry import Registry
from tensorstep.plugins.tfdbg.datum import DebugTensorDatum, has_inf_or_nan
from tensorstep.plugins.tfdbg.dump_graphs import DumpGraphs
from tensorstep.plugins.tfdbg.folder import CoreMetadata
from tensorstep.plugins.tfdbg.graph import fed_name, tidy
from tensorstep.plugins.tfdbg.layout import find_dumps
from tensorstep.plugins.tfdbg.rows import Row
from tensorstep.plugins.tfdbg.tfdbg_pb2 import GraphDef
from tensorstep.plugins.tfdbg.trace import scanned_kinds
from tensorstep.plugins.tfdbg.v1 import V1Dump

T = TypeVar("T")


class WatchKeyDoesNotExistInDebugDumpDirError(TensorstepError, ValueError):
    """The tensor was not dumped by that debug op."""


class NoDumpError(TensorstepError, FileNotFoundError):
    """The path holds no version 1 dump."""


class DumpMismatchError(TensorstepError, ValueError):
    """The dumped tensors cannot have come from the dumped graph."""


class DebugDumpDir(DumpGraphs):
    """A version 1 dump, or a root of many. `trace` is the same dump as a tensorstep Trace.

    A damaged file is named in a warning, and costs only what is in it. `partition_graphs` are used
    for devices whose graph is not in the dump.
    """

    def __init__(
        self,
        dump_root: str | os.PathLike[str],
        partition_graphs: Iterable[Any] | None = None,
        validate: bool = True,
    ) -> None:
        root = os.fspath(dump_root)
        if not os.path.isdir(root):
            raise NoDumpError(f"the dump root {root} does not exist, or is not a folder")
        if not (layout := find_dumps(root)).folders:
            hint = "; tensorstep.open reads the Debugger V2 dump in it" * bool(layout.file_sets)
            raise NoDumpError(f"{root} holds no version 1 dump{hint}")
        spares = [GraphDef.FromString(g.SerializeToString()) for g in partition_graphs or ()]
        dump = self._dump = V1Dump(layout.folders, spares)
        if validate and (mismatch := dump.mismatch()):
            raise DumpMismatchError(f"{mismatch}; pass validate=False to load it anyway")
        graphs = sorted({file for run in dump.runs for file in run.graphs})
        devices = dict.fromkeys(device for run in dump.runs for device in run.devices)
        super().__init__(dump.partitions(graphs), list(devices))
        self.trace = dump.trace
        for warning in dump.warnings:
            warnings.warn(printable(warning), stacklevel=2)
        rows = sorted(dump.files, key=lambda row: (dump.files[row].timestamp, row.position))
        self._rows = {
            DebugTensorDatum.of(dump.files[row], row.stored.size if row.stored else None): row
            for row in rows
        }
        self.dumped_tensor_data = list(self._rows)  # in time order, across all devices
        self.size = len(rows)
        self.t0 = self.dumped_tensor_data[0].timestamp if rows else None

    @property
    def core_metadata(self) -> CoreMetadata | list[CoreMetadata]:
        return _one_or_all(run.metadata for run in self._dump.runs)

    @property
    def run_fetches_info(self) -> str | list[str]:
        return _one_or_all(run.fetches for run in self._dump.runs)

    @property
    def run_feed_keys_info(self) -> str | list[str]:
        return _one_or_all(run.feed_keys for run in self._dump.runs)

    def find(
        self,
        predicate: Callable[[DebugTensorDatum, Any], object],
        first_n: int = 0,
        device_name: str | None = None,
        exclude_node_names: str | None = None,
    ) -> list[DebugTensorDatum]:
        """The dumps for which `predicate(datum, tensor)` holds, in time order."""
        self._require_device(device_name)
        excluded = re.compile(exclude_node_names) if exclude_node_names else None
        found = []
        for datum, row in self._rows.items():
            if device_name not in (None, datum.device_name):
                continue
            if excluded and excluded.match(datum.node_name):
                continue
            if self._passes(predicate, datum, row):
                found.append(datum)
                if len(found) == first_n:
                    break
        return found

    def debug_watch_keys(self, node_name: str, device_name: str | None = None) -> list[str]:
        data = self._by_node.get(tidy(node_name), ())
        keys = (datum.watch_key for datum in data if device_name in (None, datum.device_name))
        return list(dict.fromkeys(keys))

    def watch_key_to_data(
        self, debug_watch_key: str, device_name: str | None = None
    ) -> list[DebugTensorDatum]:
        self._require_device(device_name)
        key = fed_name(tidy(debug_watch_key))
        data = [
            datum
            for datum in self._by_node.get(key.rsplit(":", 2)[0], ())
            if fed_name(datum.watch_key) == key and device_name in (None, datum.device_name)
        ]
        if len({datum.device_name for datum in data}) > 1:
            raise ValueError(f"{debug_watch_key} exists on multiple devices; give device_name")
        return data

    def get_tensors(
        self, node_name: str, output_slot: int, debug_op: str, device_name: str | None = None
    ) -> list[Any]:
        """One value for each execution."""
        return [d.get_tensor() for d in self._data(node_name, output_slot, debug_op, device_name)]

    def get_tensor_file_paths(
        self, node_name: str, output_slot: int, debug_op: str, device_name: str | None = None
    ) -> list[str]:
        return [d.file_path for d in self._data(node_name, output_slot, debug_op, device_name)]

    def get_rel_timestamps(
        self, node_name: str, output_slot: int, debug_op: str, device_name: str | None = None
    ) -> list[int]:
        """In microseconds since `t0`."""
        data = self._data(node_name, output_slot, debug_op, device_name)
        return [datum.timestamp - (self.t0 or 0) for datum in data]

    def get_dump_sizes_bytes(
        self, node_name: str, output_slot: int, debug_op: str, device_name: str | None = None
    ) -> list[int | None]:
        data = self._data(node_name, output_slot, debug_op, device_name)
        return [datum.dump_size_bytes for datum in data]

    @cached_property
    def _by_node(self) -> dict[str, list[DebugTensorDatum]]:
        """A feed goes by its stand-in's name, and by the placeholder's."""
        by_node = defaultdict(list)
        for datum, row in self._rows.items():
            for name in {datum.node_name, self.trace.sites[row.site].name}:
                by_node[name].append(datum)
        return by_node

    def _data(self, node: str, slot: int, op: str, device: str | None) -> list[DebugTensorDatum]:
        key = f"{node}:{slot}:{op}"
        if device in (None, *self._devices) and (data := self.watch_key_to_data(key, device)):
            return data
        others = ", ".join(self.debug_watch_keys(node, device))
        raise WatchKeyDoesNotExistInDebugDumpDirError(
            f"watch key {key!r} does not exist in the dump" + (others and f"; there is {others}")
        )

    def _passes(
        self, predicate: Callable[[Any, Any], object], datum: DebugTensorDatum, row: Row
    ) -> object:
        if row.stored is None:  # damaged, and named when the dump was loaded
            return False
        try:
            if predicate is has_inf_or_nan:  # it needs no array of the caller's own
                summary = self._dump.described.get(row)
                return (summary.kinds if summary else scanned_kinds(row)) & NON_FINITE
            tensor = datum.get_tensor()
        except NotRecordedError as error:
            warnings.warn(printable(str(error)), stacklevel=3)
            return False
        return predicate(datum, tensor)


class ExpressionEvaluator:
    """Evaluates Python with `np`, in which text between backticks is a tensor of the dump."""

    def __init__(self, dump: DebugDumpDir) -> None:
        self._names = Namespace(dump.trace)
        self._registry = Registry()

    def evaluate(self, expression: str) -> Any:
        function = self._registry.first("tensorstep_compile", Callable, expression=expression)
        if function is None:
            raise TensorstepError("no plugin evaluates expressions; see `tensorstep plugins`")
        return function(self._names)


def _one_or_all(items: Iterable[T | None]) -> T | list[T]:
    known = [item for item in items if item is not None]
    return known[0] if len(known) == 1 else known
