"""Which dumps lie at a path, judged by file names alone."""

import os
import re
from typing import NamedTuple

V1_PREFIX = "_tfdbg_"
DEVICE_PREFIX = "_tfdbg_device_"
_V2_FILE = re.compile(
    r"(tfdbg_events\..*)\.(metadata|source_files|stack_frames|graphs|execution"
    r"|graph_execution_traces)",
    re.DOTALL,
)


class Layout(NamedTuple):
    folders: list[str]  # of version 1 dumps
    file_sets: list[str]  # of Debugger V2, as paths without the suffix

    def __bool__(self) -> bool:
        return bool(self.folders or self.file_sets)


def find_dumps(path: str) -> Layout:
    """The dump at this path, or else those in the folders directly inside it."""
    if not os.path.isdir(path):
        folder, name = os.path.split(path)
        match = _V2_FILE.fullmatch(name)
        return Layout([], [os.path.join(folder, match[1])] if match else [])
    if os.path.basename(os.path.abspath(path)).startswith(DEVICE_PREFIX):
        return Layout([os.path.dirname(os.path.abspath(path))], [])
    if found := _directly_in(path):
        return found
    for name in sorted(os.listdir(path)):
        inner = os.path.join(path, name)
        if name != "__MACOSX" and os.path.isdir(inner) and os.access(inner, os.R_OK):
            folders, file_sets = _directly_in(inner)
            found.folders.extend(folders)
            found.file_sets.extend(file_sets)
    return found


def _directly_in(folder: str) -> Layout:
    names = os.listdir(folder)
    stems = {match[1] for match in map(_V2_FILE.fullmatch, names) if match}
    return Layout(
        [folder] if any(name.startswith(V1_PREFIX) for name in names) else [],
        [os.path.join(folder, stem) for stem in sorted(stems)],
    )
