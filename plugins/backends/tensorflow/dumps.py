"""Takes values out of a `Session.run` through TensorFlow's debug watches.

That is slow, but reaches into the loops and branches of TensorFlow 1, and into a run that fails.
"""

import shutil
import tempfile
import weakref
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf

from tensorstep.plugins.backends.tensorflow import op_types
from tensorstep.plugins.backends.tensorflow.graphs import Function, Node, Port
from tensorstep.plugins.backends.tensorflow.values import RESOURCE, VARIANT

# Bytes. TensorFlow makes a path of a node's name, and fails or aborts if it cannot.
_LONGEST_PART = 180
_LONGEST_NAME = 2000


class Execution(NamedTuple):
    time: int
    node: Node
    outputs: dict[int, Any]  # by slot


class Dumps:
    def __init__(self, function: Function) -> None:
        # Always the same folder, or the session would prepare its run anew each time.
        self._folder = Path(tempfile.mkdtemp(prefix="tensorstep-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        self._nodes = {node.name: node for node in function.nodes if fits_in_a_path(node.name)}
        self._all = function.nodes
        self.left_out = len(self._nodes) < len(function.nodes)

    @cached_property
    def options(self) -> Any:
        options = tf.compat.v1.RunOptions()
        for node in self._nodes.values():
            for slot, dtype in enumerate(node.dtypes):
                if dtype not in (RESOURCE, VARIANT):
                    options.debug_options.debug_tensor_watch_opts.add(
                        node_name=node.name,
                        output_slot=slot,
                        debug_ops=["DebugIdentity"],
                        debug_urls=[f"file://{self._folder}"],
                        tolerate_debug_op_creation_failures=True,
                    )
        return options

    def collect(self, fetched: dict[Port, Any]) -> list[Execution]:
        """What the run dumped, or else gave, in the order of time. The folder is then empty."""
        found: dict[Node, dict[int, list[tuple[int, Any]]]] = {}
        for path in [path for path in self._folder.rglob("*") if path.is_file()]:
            if "_DebugIdentity_" in path.name:
                [value] = tf.compat.v1.Event.FromString(path.read_bytes()).summary.value
                name, slot, _ = value.node_name.rsplit(":", 2)
                time = int(path.name.rpartition("_")[2].partition("-")[0])
                if (node := self._nodes.get(name)) and (array := _array(value.tensor)) is not None:
                    found.setdefault(node, {}).setdefault(int(slot), []).append((time, array))
        for folder in self._folder.iterdir():
            shutil.rmtree(folder) if folder.is_dir() else folder.unlink()
        times: dict[Node, int] = {}
        for node in self._all:
            if node in found:
                times[node] = max(time for dumps in found[node].values() for time, _ in dumps)
                continue
            times[node] = max((times.get(source, 0) for source, _ in node.inputs), default=0)
            given = [slot for slot in range(len(node.dtypes)) if (node, slot) in fetched]
            found[node] = {slot: [(times[node], fetched[node, slot])] for slot in given}
        executions: list[Execution] = []
        for node, slots in found.items():
            grouped: dict[Any, Execution] = {}
            for slot, dumps in sorted(slots.items()):
                for number, (time, array) in enumerate(sorted(dumps, key=lambda dump: dump[0])):
                    key = (slot, number) if "Switch" in node.op else number  # it gives only one
                    grouped.setdefault(key, Execution(time, node, {})).outputs[slot] = array
            executions += grouped.values()
        order = {node: position for position, node in enumerate(self._all)}
        return sorted(executions, key=lambda execution: (execution.time, order[execution.node]))


def fits_in_a_path(name: str) -> bool:
    encoded = name.encode()
    return len(encoded) <= _LONGEST_NAME and max(map(len, encoded.split(b"/"))) <= _LONGEST_PART


def needs_dumps(function: Function) -> bool:
    return any(node.op in op_types.V1_CONTROL_FLOW for node in function.nodes)


def _array(tensor: Any) -> Any:
    """None for a variable that has no value yet."""
    return tf.make_ndarray(tensor) if tensor.dtype and tensor.ByteSize() else None
