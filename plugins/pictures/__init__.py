"""Commands that draw: `hist`, `heatmap`, `plot` and `path`."""

from tensorstep.core.extensions import Command
from tensorstep.core.hookspecs import hookimpl


@hookimpl
def tensorstep_commands() -> list[Command]:
    from tensorstep.plugins.pictures import heatmap, histogram, path, plot

    return [histogram.HIST, heatmap.HEATMAP, plot.PLOT, path.PATH]
