"""tensorstep finds the hooks here. It imports this at every start, so keep it light."""

from .negative import tensorstep_filters as tensorstep_filters
from .npy import tensorstep_open_trace as tensorstep_open_trace
from .terse import tensorstep_render as tensorstep_render
from .top import tensorstep_commands as tensorstep_commands
from .warning import (
    tensorstep_cli as tensorstep_cli,
    tensorstep_insert_watches as tensorstep_insert_watches,
)
