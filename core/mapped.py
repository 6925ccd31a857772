"""Files mapped into memory, whose pages are given back once they have been read."""

import mmap

from tensorstep.core.model import Array

_LEAST_RELEASED = 1 << 24  # bytes of a map; a smaller one may as well stay in memory


class MappedFile(mmap.mmap):
    """A whole file, read-only. Unlike a program's own maps, it holds no changes to lose."""

    def __new__(cls, descriptor: int) -> "MappedFile":
        return super().__new__(cls, descriptor, 0, access=mmap.ACCESS_READ)


def release(view: Array | memoryview) -> None:
    """If it lies in a MappedFile, stop holding that file's pages. They come back on use."""
    owner: object = view
    while owner is not None and not isinstance(owner, MappedFile):
        owner = getattr(owner, "obj" if isinstance(owner, memoryview) else "base", None)
    if owner is not None and len(owner) >= _LEAST_RELEASED and hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)
