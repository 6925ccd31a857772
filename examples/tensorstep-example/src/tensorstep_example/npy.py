from __future__ import annotations

from functools import partial
from pathlib import Path

import tensorstep as ts


@ts.hookimpl
def tensorstep_open_trace(path: Path) -> ts.Trace | None:
    files = sorted(path.glob("*.npy"))
    if not files:
        return None  # it is not ours
    return ts.build_trace(ts.Entry(file.stem, partial(load, file)) for file in files)


def load(file: Path) -> ts.Array:
    import numpy as np

    try:
        return np.asarray(np.load(file, mmap_mode="r"))
    except (OSError, ValueError, EOFError) as error:
        raise ts.TensorstepError(f"{file} is not an array: {error}") from error
