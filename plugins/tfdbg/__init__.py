"""Reads the dumps of TensorFlow's debugger, without TensorFlow."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorstep.core.hookspecs import hookimpl

if TYPE_CHECKING:
    from pathlib import Path

    from tensorstep.core.trace.trace import Trace


@hookimpl
def tensorstep_open_trace(path: Path) -> Trace | None:
    from tensorstep.plugins.tfdbg.layout import find_dumps

    if not (layout := find_dumps(str(path))):
        return None
    from tensorstep.plugins.tfdbg.opening import open_dumps

    return open_dumps(str(path), layout)
