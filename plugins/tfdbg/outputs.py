"""What a record of Debugger V2 says of an op's output."""

from google.protobuf.message import DecodeError

from tensorstep.plugins.tfdbg.damage import damage, warn_once
from tensorstep.plugins.tfdbg.health import Mode, read_health, vector_in
from tensorstep.plugins.tfdbg.tensors import Reading, describe_tensor
from tensorstep.plugins.tfdbg.tfdbg_pb2 import TensorProto

NOT_FLOATING = Reading(kinds=0, absent="this mode leaves out its dtype")
_NOTHING = Reading(absent="the mode NO_TENSOR keeps no values")
_LONGEST_VECTOR = 256  # bytes
_MOST_KNOWN = 1 << 15


class Outputs:
    """Most records repeat an earlier one, so short ones are remembered."""

    def __init__(self, warnings: list[str]) -> None:
        self.modes: set[int] = set()
        self._warnings = warnings
        self._known: dict[tuple[int, bytes], Reading] = {}

    def read(self, mode: int, message: bytes, path: str) -> Reading:
        if known := self._known.get((mode, message)):
            return known
        try:
            reading = self._describe(mode, TensorProto.FromString(message))
        except DecodeError as error:
            reading = Reading(absent=f"a tensor in {damage(path, error)}")
            self.warn(reading.absent)
        if len(message) <= _LONGEST_VECTOR and len(self._known) < _MOST_KNOWN:
            self._known[mode, message] = reading
        return reading

    def warn(self, message: str) -> None:
        warn_once(self._warnings, message)

    def _describe(self, mode: int, tensor: TensorProto) -> Reading:
        self.modes.add(mode)
        if mode == Mode.NO_TENSOR:
            return _NOTHING
        if not tensor.dtype:
            return NOT_FLOATING
        if mode == Mode.FULL_TENSOR:
            return describe_tensor(tensor)
        return read_health(mode, vector_in(tensor))
