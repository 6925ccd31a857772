"""Finds the reader for a path."""

import os
from pathlib import Path

from tensorstep.core.errors import TensorstepError, describe
from tensorstep.core.registry import Registry
from tensorstep.core.trace.merging import MergedTrace
from tensorstep.core.trace.reader import read_tstep
from tensorstep.core.trace.trace import Trace


def open_trace(path: str | os.PathLike[str], registry: Registry | None = None) -> Trace:
    """The trace in a .tstep file, a folder of them, or any format that a plugin reads."""
    path, registry = Path(path), registry or Registry()
    try:
        path.stat()
        trace: Trace | None = (
            read_tstep(path)
            or registry.first("tensorstep_open_trace", Trace, path=path)
            or _read_folder(path)
        )
    except OSError as error:
        raise TensorstepError(f"cannot open {path}: {error.strerror}") from error
    if trace is None:
        raise TensorstepError(f"{path} {'holds no' if path.is_dir() else 'is not a'} trace")
    trace.registry = registry
    return trace


def _read_folder(folder: Path) -> Trace | None:
    """A file that cannot be read costs only itself."""
    parts, lost = {}, []
    for file in sorted(folder.glob("[!.]*.tstep")):
        try:
            if (part := read_tstep(file)) is None:
                raise TensorstepError(f"{file} is not a trace")
            parts[file.stem] = part
        except (TensorstepError, OSError) as error:
            lost.append(describe(error))
    if not parts:
        if lost:
            raise TensorstepError(lost[0])
        return None
    trace = MergedTrace(parts) if len(parts) > 1 else parts.popitem()[1]
    trace.warnings += lost
    if trace.outcome:
        trace.outcome.gaps += lost
    return trace
