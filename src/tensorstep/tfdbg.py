"""tfdbg's public names: `import tensorstep.tfdbg as tf_debug`. Reading needs no TensorFlow."""

from tensorstep.plugins.tfdbg.datum import (
    DebugTensorDatum,
    InconvertibleTensorProto,
    has_inf_or_nan,
    load_tensor_from_event,
    load_tensor_from_event_file,
)
from tensorstep.plugins.tfdbg.dump_dir import (
    DebugDumpDir,
    ExpressionEvaluator,
    WatchKeyDoesNotExistInDebugDumpDirError,
)
from tensorstep.plugins.tfdbg.graph import reconstruct_non_debug_graph_def

__all__ = [
    "DebugDumpDir",
    "DebugTensorDatum",
    "ExpressionEvaluator",
    "InconvertibleTensorProto",
    "WatchKeyDoesNotExistInDebugDumpDirError",
    "has_inf_or_nan",
    "load_tensor_from_event",
    "load_tensor_from_event_file",
    "reconstruct_non_debug_graph_def",
]
