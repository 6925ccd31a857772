"""The records of a Debugger V2 file. Damage costs only the records that it touches."""

import math
import mmap
import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import BinaryIO

from google.protobuf.message import DecodeError
from google_crc32c import extend, value as crc32c

from tensorstep.plugins.tfdbg.damage import damage, warn_once
from tensorstep.plugins.tfdbg.rows import Envelope
from tensorstep.plugins.tfdbg.tfdbg_pb2 import DebugEvent, TensorProto
from tensorstep.plugins.tfdbg.wire import LARGEST, SMALL, read_hollow

_HEAD_SIZE = 12  # the size of the payload, and the checksum of that size
_TAIL_SIZE = 4  # the checksum of the payload
_pack_checksum = struct.Struct("<I").pack
_PLAUSIBLE_HEAD = re.compile(rb"(?!\0{4})(?=....\0{4}(?!\0{4}))", re.DOTALL)
_PIECE = 1 << 20


def _tensor_in(message: bytes, number: int) -> TensorProto:
    event = DebugEvent.FromString(message)
    tensors = event.execution.tensors[:] or [event.graph_trace.tensor]
    return TensorProto.FromString(b"".join(tensors[number : number + 1]))


DEBUG_EVENT = Envelope({9: {7: {}}, 10: {5: {}}}, _tensor_in)


def parse_event(payload: bytes | None, path: str, warnings: list[str]) -> DebugEvent | None:
    try:
        event = None if payload is None else DebugEvent.FromString(payload)
        if event and not math.isfinite(event.wall_time):
            raise DecodeError("its time is no number")
        return event
    except DecodeError:
        warn_once(warnings, f"{path} holds a record that is no event")
        return None


def read_events(path: str, warnings: list[str]) -> Iterator[tuple[DebugEvent | None, int, int]]:
    for payload, start, size in read_records(path, warnings):
        yield parse_event(payload, path, warnings), start, size


def read_records(path: str, warnings: list[str]) -> Iterator[tuple[bytes | None, int, int]]:
    """Each payload with its start and size in the file. None stands for what is damaged."""
    damaged = []
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            raise OSError(0, "it is not a file")
        with open(path, "rb", buffering=_PIECE) as file:
            read, at, end = file.read, 0, os.fstat(file.fileno()).st_size
            while at < end:
                start, size, payload = at + _HEAD_SIZE, _declared_size(read(_HEAD_SIZE)), None
                if size is None or size > LARGEST or (after := start + size + _TAIL_SIZE) > end:
                    size, after = 0, file.seek(_next_record(file, at + 1))
                elif size > SMALL:
                    payload = _read_large(file, start, size)
                elif _masked(crc32c(payload := read(size))) != read(_TAIL_SIZE):
                    payload = None
                if payload is None:
                    damaged.append(at)
                yield payload, start, size
                at = after
    except (OSError, MemoryError) as error:
        warnings.append(damage(path, error))
    if damaged:
        more = f" and in {len(damaged) - 1} more places" if damaged[1:] else ""
        warnings.append(
            f"{path} is cut off or damaged at byte {damaged[0]}{more}; the other records were read"
        )


def _masked(checksum: int) -> bytes:
    return _pack_checksum(((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@lru_cache(4096)
def _declared_size(head: bytes) -> int | None:
    return int.from_bytes(head[:8], "little") if _masked(crc32c(head[:8])) == head[8:] else None


def _read_large(file: BinaryIO, start: int, size: int) -> bytes | None:
    checksum = 0
    for left in range(size, 0, -_PIECE):
        checksum = extend(checksum, file.read(min(left, _PIECE)))
    if _masked(checksum) == file.read(_TAIL_SIZE):
        with suppress(DecodeError):
            return read_hollow(file.fileno(), start, size, DEBUG_EVENT.route)
    return None


def _next_record(file: BinaryIO, at: int) -> int:
    """Where the next intact head lies, or else the end of the file."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        while match := _PLAUSIBLE_HEAD.search(data, at):
            at = match.start()
            if _declared_size(data[at : at + _HEAD_SIZE]) is not None:
                return at
            at += 1
        return len(data)
