import gzip
import hashlib
import json
import shutil
import struct
import tarfile
from pathlib import Path

import google_crc32c
import numpy as np
import pytest

import tensorstep as ts
from tensorstep.plugins.tfdbg.tfdbg_pb2 import Event, GraphDef, TensorProto

DATA = Path(__file__).parent / "data"
CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
CODES = {"float32": 1, "float64": 2, "int32": 3, "bfloat16": 14, "float16": 19}


class Dumps:
    """The dumps that TensorFlow wrote, and what its own reader saw in them."""

    def __init__(self, folder):
        self.folder = folder

    def __getitem__(self, name):
        if not (self.folder / name).exists():
            with tarfile.open(DATA / f"{name}.tar.gz") as archive:
                archive.extractall(self.folder, filter="data")
        return self.folder / name

    def open(self, name):
        return ts.open(self[name])

    def copy(self, name, destination):
        return Path(shutil.copytree(self[name], destination))

    def expected(self, name):
        return json.loads(gzip.decompress((DATA / f"{name}.expected.json.gz").read_bytes()))

    @staticmethod
    def assert_value(array, expected):
        assert list(array.shape) == expected["shape"]
        if expected["dtype"] == "string":
            assert [item.hex() for item in array.flat] == expected["strings_hex"]
        else:
            assert array.dtype.name == expected["dtype"].removeprefix("q")
            assert hashlib.sha256(array.tobytes()).hexdigest() == expected["sha256"]


class Writer:
    """Writes dumps that TensorFlow would not, or only slowly."""

    def __init__(self, root):
        self.root = root
        self.device = root / "_tfdbg_device_,job_localhost,replica_0,task_0,device_CPU_0"
        self.device.mkdir(parents=True)

    def graph(self, **nodes):
        """Each node is its op followed by its inputs."""
        graph = GraphDef()
        for name, (op, *inputs) in nodes.items():
            graph.node.add(name=name, op=op, input=inputs, device=CPU)
        event = Event(graph_def=graph.SerializeToString())
        (self.device / "_tfdbg_graph_hash1_1").write_bytes(event.SerializeToString())

    def tensor(self, name, time, value, slot=0, debug_op="DebugIdentity"):
        tensor = value if isinstance(value, TensorProto) else self.proto(value)
        path = self.device / f"{name}_{slot}_{debug_op}_{time}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(Event(summary={"value": [{"tensor": tensor}]}).SerializeToString())
        return path

    @staticmethod
    def proto(array=None, shape=None, **fields):
        if array is not None:
            array = array if isinstance(array, np.ndarray) else np.array(array, np.float32)
            fields |= {"dtype": CODES[array.dtype.name], "tensor_content": array.tobytes()}
            shape = array.shape if shape is None else shape
        return TensorProto(tensor_shape={"dim": [{"size": size} for size in shape]}, **fields)

    @staticmethod
    def record(payload, size=None):
        def checked(data):
            crc = google_crc32c.value(data)
            return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

        return checked(struct.pack("<Q", size or len(payload))) + checked(payload)


@pytest.fixture(scope="session")
def dumps(tmp_path_factory):
    return Dumps(tmp_path_factory.mktemp("dumps"))


@pytest.fixture
def writer(tmp_path):
    return Writer(tmp_path / "dump")


@pytest.fixture
def execute():
    """The screen of one debugger command on a dump, or its error."""
    registry = ts.Registry()
    return lambda path, line: str(ts.Session(registry, ts.open(path)).execute(line).document)
