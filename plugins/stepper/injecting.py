"""`inject`."""

from argparse import ArgumentParser, Namespace
from dataclasses import dataclass

from tensorstep.core.capture.replacing import inject
from tensorstep.core.document import Document, Text
from tensorstep.core.errors import TensorstepError
from tensorstep.core.extensions import Command, Result, View
from tensorstep.core.grammar import quote
from tensorstep.core.manual import tensor_names
from tensorstep.core.model import Stats
from tensorstep.core.session import Session
from tensorstep.core.spans import stats_line, tensor_span
from tensorstep.core.wording import format_type
from tensorstep.plugins.stepper.live import live_of

_HELP = """Replace a tensor's elements. The program goes on with them, gradients included.

EXPR is as for `eval`, and must give the tensor's shape and a dtype that fits. No op may have read
the tensor yet, since none runs twice. If the program is paused before the tensor's own op, that
runs first. For example: inject norm/sub:0 np.abs(`norm/sub:0`)"""


@dataclass(frozen=True)
class Injection(Result):
    name: str
    execution: int
    dtype: str
    shape: tuple[int, ...]
    stats: Stats

    def document(self, view: View) -> Document:
        form = f"  {format_type(self.dtype, self.shape)}  "
        line = ["Replaced ", tensor_span(self.name, self.execution), form, *stats_line(self.stats)]
        return Document([Text([line])], self.name)


def _inject(session: Session, args: Namespace) -> Injection | None:
    if session.run is None:
        raise TensorstepError(
            "a trace cannot be changed; `tensorstep run --break` pauses a program"
        )
    if session.view is not None:
        raise TensorstepError("the past cannot be changed; `cont` moves the cursor to the present")
    function = session.registry.first("tensorstep_compile", object, expression=args.expression)
    name, pause = args.name.strip("`"), session.run.paused
    if pause and pause.is_before(name):
        live_of(session.run).complete_op(then=f"inject {quote(name)} {args.expression}")
        return None
    value = inject(session.run, name, function(session.namespace()))
    return Injection(value.name, value.execution, value.dtype, value.shape, value.stats)


def _arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the tensor, or a variable that holds it")
    parser.add_argument("expression", metavar="EXPR", help="its new elements")


_ALIASES = ["inject_value", "override_value", "override"]
COMMANDS = [
    Command("inject", _inject, _HELP, _ALIASES, _arguments, tensor_names, rest="expression")
]
