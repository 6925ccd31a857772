"""Opens the dumps that were found at a path."""

from tensorstep.core.errors import TensorstepError
from tensorstep.plugins.tfdbg.layout import Layout
from tensorstep.plugins.tfdbg.trace import DumpTrace


def open_dumps(path: str, layout: Layout) -> DumpTrace:
    if layout.folders:
        from tensorstep.plugins.tfdbg.v1 import V1Dump

        dump = V1Dump(layout.folders)
        trace, cause = dump.trace, "no watch matched, or the run failed at its start"
        if mismatch := dump.mismatch():
            trace.warnings.append(mismatch)
        trace.warnings += (
            f"a Debugger V2 dump lies here too; to read it, open {stem}.metadata"
            for stem in layout.file_sets
        )
    else:
        from tensorstep.plugins.tfdbg.v2 import V2Dump

        trace = V2Dump(layout.file_sets).trace
        cause = "no op ran, or the program ended before its records were flushed"
    if not len(trace.tensors):
        raise TensorstepError(f"the dump in {path} holds no tensors: {(*trace.warnings, cause)[0]}")
    return trace
