"""tdb's public names: `import tensorstep.tdb as tdb`. It needs TensorFlow."""

from importlib.util import find_spec

if not find_spec("tensorflow"):
    raise ModuleNotFoundError(
        "tensorstep.tdb needs TensorFlow: pip install 'tensorstep[tensorflow]'", name="tensorflow"
    )

from tensorstep.plugins.backends.tensorflow.compat.python_ops import plot_op, python_op
from tensorstep.plugins.backends.tensorflow.compat.tdb import (
    FINISHED,
    INITIALIZED,
    PAUSED,
    RUNNING,
    c,
    debug,
    get_exe_queue,
    get_value,
    s,
)

__all__ = [
    "FINISHED",
    "INITIALIZED",
    "PAUSED",
    "RUNNING",
    "c",
    "debug",
    "get_exe_queue",
    "get_value",
    "plot_op",
    "python_op",
    "s",
]
