"""The files of a version 1 dump folder."""

import json
import os
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from google.protobuf.message import DecodeError

from tensorstep.plugins.tfdbg.damage import UNREADABLE, damage
from tensorstep.plugins.tfdbg.layout import DEVICE_PREFIX
from tensorstep.plugins.tfdbg.rows import Envelope, Stored
from tensorstep.plugins.tfdbg.tensors import Reading, describe_tensor
from tensorstep.plugins.tfdbg.tfdbg_pb2 import Event, GraphDef, TensorProto
from tensorstep.plugins.tfdbg.wire import SMALL, read_hollow, require_size

# macOS leaves a `._` file beside each one that it copies.
_TENSOR_FILE = re.compile(r"(?!\._)(.*)_([0-9]{1,9})_([^_]+)_([0-9]{1,18})(-[0-9]{1,9})?", re.S)
_GRAPH_FILE = re.compile(r"_tfdbg_graph_(?:hash[0-9]+_)?([0-9]{1,18})")
_METADATA_FILE = re.compile(r"_tfdbg_core_metadata_(?:sessionrun[0-9]+_)?([0-9]{1,18})")
_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)


class CoreMetadata(NamedTuple):
    global_step: int
    session_run_index: int
    executor_step_index: int
    input_names: list[str]
    output_names: list[str]
    target_nodes: list[str]


class TensorFile(NamedTuple):
    """What the path of a tensor's file says. `timestamp` is in microseconds."""

    timestamp: int
    clash: str  # "-1" and so on, where a name was taken
    device: str
    node: str
    slot: int
    debug_op: str
    path: str


class GraphFile(NamedTuple):
    timestamp: int
    device: str
    path: str


@dataclass
class SessionRun:
    """One Session.run. Where its own graphs cannot be told, it has all that could be."""

    start: int
    metadata: CoreMetadata | None = None
    fetches: str | None = None
    feed_keys: str | None = None
    devices: list[str] = field(default_factory=list)
    graphs: list[GraphFile] = field(default_factory=list)
    tensors: list[TensorFile] = field(default_factory=list)


def tensor_in_event(message: bytes, number: int = 0) -> TensorProto:
    values = Event.FromString(message).summary.value
    if not values or not (tensor := values[0].tensor).dtype:
        raise DecodeError("it holds no tensor")
    return tensor


_EVENT = Envelope({5: {1: {8: {}}}}, tensor_in_event)


def read_tensor_file(path: str) -> tuple[Stored, TensorProto, Reading]:
    descriptor = os.open(path, _READ_ONLY)  # `open` would double the cost of a small file
    try:
        message = os.read(descriptor, SMALL + 1)
        if (size := len(message)) > SMALL:
            size = os.fstat(descriptor).st_size
            message = read_hollow(descriptor, 0, size, _EVENT.route)
    finally:
        os.close(descriptor)
    tensor = tensor_in_event(message)
    return Stored(path, 0, size, _EVENT), tensor, describe_tensor(tensor)


def read_graph(path: str) -> GraphDef:
    graph = GraphDef.FromString(_read_event(path).graph_def)
    if not graph.node:
        raise DecodeError("it holds no graph")
    return graph


def parse_tensor_path(device: str, scope: str, name: str, path: str) -> TensorFile | None:
    if not (match := _TENSOR_FILE.fullmatch(name)):
        return None
    last, slot, debug_op, time, clash = match.groups("")
    return TensorFile(int(time), clash, device, scope + last, int(slot), debug_op, path)


def device_name(folder: str) -> str:
    """The inverse of writing `/` as `,` and `:` as `_`. Jobs and device types may hold `_`."""
    parts = [part.replace("_", ":", 1) for part in folder.removeprefix(DEVICE_PREFIX).split(",")]
    return "/".join(re.sub(r"^(device:.*)_(\d+)$", r"\1:\2", part) for part in parts)


def list_runs(folder: str, warnings: list[str]) -> list[SessionRun]:
    """The runs that were dumped into one folder: usually one."""
    whole, runs = SessionRun(0), []
    for entry in sorted(_entries(folder, warnings), key=lambda entry: entry.name):
        try:
            if entry.is_dir() and entry.name.startswith(DEVICE_PREFIX):
                _list_device(entry, whole, warnings)
            elif not entry.is_file():
                continue
            elif match := _METADATA_FILE.fullmatch(entry.name):
                runs.append(SessionRun(int(match[1])))
                runs[-1].metadata = _read_metadata(entry.path)
            elif entry.name == "_tfdbg_fetches_info_":
                whole.fetches = _read_text(entry.path)
            elif entry.name == "_tfdbg_feed_keys_info_":
                whole.feed_keys = _read_text(entry.path)
        except (*UNREADABLE, ValueError, KeyError, TypeError, RecursionError) as error:
            warnings.append(damage(entry.path, error))
    whole.tensors.sort(key=lambda file: (file.timestamp, len(file.clash), file.clash, file.path))
    whole.graphs.sort()
    if not runs:
        runs = [SessionRun(whole.tensors[0].timestamp if whole.tensors else 0)]
    return _share_out(whole, sorted(runs, key=lambda run: run.start))


def _share_out(whole: SessionRun, runs: list[SessionRun]) -> list[SessionRun]:
    later_starts = [run.start for run in runs[1:]]
    for file in whole.tensors:
        runs[bisect_right(later_starts, file.timestamp)].tensors.append(file)
    times, used = [graph.timestamp for graph in whole.graphs], 0
    for run in runs:
        # Graphs are written just before the first run that uses them, and not again.
        written = bisect_right(times, run.start) if run is not runs[-1] else len(times)
        run.graphs = whole.graphs[used:written] or whole.graphs[:written] or whole.graphs
        run.devices, used = whole.devices, written
    runs[0].fetches, runs[0].feed_keys = whole.fetches, whole.feed_keys
    return runs


def _list_device(top: os.DirEntry[str], run: SessionRun, warnings: list[str]) -> None:
    device = device_name(top.name)
    run.devices.append(device)
    pending = [(top.path, "")]
    while pending:
        folder, scope = pending.pop()
        for entry in _entries(folder, warnings):
            if entry.is_dir(follow_symlinks=False):
                pending.append((entry.path, f"{scope}{entry.name}/"))
            elif not entry.is_file():
                continue
            elif file := parse_tensor_path(device, scope, entry.name, entry.path):
                run.tensors.append(file)
            elif match := _GRAPH_FILE.fullmatch(entry.name):
                run.graphs.append(GraphFile(int(match[1]), device, entry.path))


def _entries(folder: str, warnings: list[str]) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            yield from entries
    except OSError as error:
        warnings.append(damage(folder, error))


def _read_event(path: str) -> Event:
    with open(path, "rb") as file:
        require_size(os.fstat(file.fileno()).st_size)
        return Event.FromString(file.read())


def _read_metadata(path: str) -> CoreMetadata:
    facts = json.loads(_read_text(path))
    metadata = CoreMetadata(*(facts[key] for key in CoreMetadata._fields))
    names = [*metadata.input_names, *metadata.output_names, *metadata.target_nodes]
    if {*map(type, metadata[:3])} != {int} or {*map(type, names)} - {str}:
        raise DecodeError("it does not hold numbers and names")
    return metadata


def _read_text(path: str) -> str:
    if not (text := _read_event(path).log_message.message):
        raise DecodeError("it holds no message")
    return text
