"""Commands that inspect a trace, live or recorded."""

from tensorstep.core.extensions import Command
from tensorstep.core.hookspecs import hookimpl


@hookimpl
def tensorstep_commands() -> list[Command]:
    from tensorstep.plugins.analyzer import (
        general,
        history,
        listing,
        nodes,
        overview,
        printing,
        source,
    )

    modules = (listing, printing, history, overview, nodes, source, general)
    return [command for module in modules for command in module.COMMANDS]
