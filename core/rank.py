"""One process of a distributed job, and how values are known to pass between such processes."""

import os
from dataclasses import dataclass
from hashlib import blake2s

# A backend reports a collective as two ops, such as `all_reduce.send` and `all_reduce.receive`.
SEND = ".send"
RECEIVE = ".receive"

_SHARED = ("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT")


@dataclass(frozen=True)
class Rank:
    """`job` is the same for all `size` processes, and tells them from others that run now."""

    number: int
    size: int
    job: str = ""

    @classmethod
    def of_this_process(cls, number: int, size: int) -> "Rank":
        facts = [size, *map(os.environ.get, _SHARED), os.getenv("MASTER_PORT") or os.getppid()]
        return cls(number, size, blake2s(repr(facts).encode(), digest_size=8).hexdigest())

    @classmethod
    def launched(cls) -> "Rank | None":
        """As torchrun and its like announce it. A job of one process is no job."""
        number, size = _number("RANK"), _number("WORLD_SIZE")
        if number is None or size is None or size <= max(number, 1):
            return None
        return cls.of_this_process(number, size)

    @property
    def neighbours(self) -> range:
        """The ranks on this machine; all of them, unless the launcher says otherwise."""
        local, count = _number("LOCAL_RANK"), _number("LOCAL_WORLD_SIZE")
        if local is None or count is None:
            return range(self.size)
        return range(self.number - local, self.number - local + count)

    @property
    def attempt(self) -> int:
        """How often the launcher has restarted the job."""
        return _number("TORCHELASTIC_RESTART_COUNT") or 0


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None
