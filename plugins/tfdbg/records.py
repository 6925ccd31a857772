"""The records of a Debugger V2 file. Damage costs only the records that it touches."""

import mmap
import os
import re
import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import BinaryIO

import google_crc32c
from google.protobuf.message import DecodeError

from tensorstep.plugins.tfdbg.rows import Envelope, damage
from tensorstep.plugins.tfdbg.tfdbg_pb2 import DebugEvent, TensorProto
from tensorstep.plugins.tfdbg.wire import SMALL, read_hollow

_HEAD = struct.Struct("<QI")  # the size of the payload, and the checksum of that size
_TAIL = 4  # bytes in the checksum of the payload
_PLAUSIBLE_HEAD = re.compile(rb"(?!\0{4})(?=....\0{4}(?!\0{4}))", re.DOTALL)
_PIECE = 1 << 20


def _tensor_in(message: bytes, number: int) -> TensorProto:
    event = DebugEvent.FromString(message)
    tensors = event.execution.tensors[:] or [event.graph_trace.tensor]
    return TensorProto.FromString(b"".join(tensors[number : number + 1]))


DEBUG_EVENT = Envelope({9: {7: {}}, 10: {5: {}}}, _tensor_in)


def read_events(path: str, warnings: list[str]) -> Iterator[tuple[DebugEvent | None, int, int]]:
    """Each event with the start and size of its payload. None stands for what is damaged."""
    damaged = []
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            raise OSError(0, "it is not a file")
        with open(path, "rb", buffering=_PIECE) as file:
            at, end = 0, os.fstat(file.fileno()).st_size
            while at < end:
                start, size = at + _HEAD.size, _declared_size(file.read(_HEAD.size))
                if size is None or start + size + _TAIL > end:
                    event, size, after = None, 0, _next_record(file, at + 1)
                    file.seek(after)
                else:
                    event, after = _read_event(file, start, size), start + size + _TAIL
                if event is None:
                    damaged.append(at)
                yield event, start, size
                at = after
    except OSError as error:
        warnings.append(damage(path, error))
    if damaged:
        more = f" and in {len(damaged) - 1} more places" if damaged[1:] else ""
        warnings.append(
            f"{path} is cut off or damaged at byte {damaged[0]}{more}; the other records were read"
        )


def _masked(checksum: int) -> int:
    return ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF


@lru_cache(4096)
def _declared_size(head: bytes) -> int | None:
    if len(head) < _HEAD.size:
        return None
    size, checksum = _HEAD.unpack(head)
    return int(size) if _masked(google_crc32c.value(head[:8])) == checksum else None


def _read_event(file: BinaryIO, start: int, size: int) -> DebugEvent | None:
    if size <= SMALL:
        checksum = google_crc32c.value(payload := file.read(size))
    else:
        checksum = 0
        for left in range(size, 0, -_PIECE):
            checksum = google_crc32c.extend(checksum, file.read(min(left, _PIECE)))
    if _masked(checksum) != int.from_bytes(file.read(_TAIL), "little"):
        return None
    try:
        if size > SMALL:
            payload = read_hollow(file.fileno(), start, size, DEBUG_EVENT.route)
        return DebugEvent.FromString(payload)
    except DecodeError:
        return None


def _next_record(file: BinaryIO, at: int) -> int:
    """Where the next intact head lies, or else the end of the file."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        while match := _PLAUSIBLE_HEAD.search(data, at):
            at = match.start()
            if _declared_size(data[at : at + _HEAD.size]) is not None:
                return at
            at += 1
        return len(data)
