"""Commands that inspect a trace."""

from tensorstep.core.extensions import Command
from tensorstep.core.hookspecs import hookimpl


def _list(session, args):
    trace = session.trace
    tensors = trace.find(args.f) if args.f else trace.tensors
    return "\n".join(f"{t.step} {t.op} {t.name} {t.dtype} {t.shape} {t.kinds}" for t in tensors)


def _print(session, args):
    return str(session.trace[args.name].value())


@hookimpl
def tensorstep_commands():
    return [
        Command("list_tensors", _list, "List tensors.", ["lt"], lambda p: p.add_argument("-f")),
        Command("print_tensor", _print, "Print.", ["pt"], lambda p: p.add_argument("name")),
    ]
