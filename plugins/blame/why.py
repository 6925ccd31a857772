"""The `why` command: the run's verdict, or the origin of any non-finite tensor in a trace."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tensorstep.core.errors import NotRecordedError
from tensorstep.core.extensions import Command
from tensorstep.core.grammar import quote
from tensorstep.core.graph_ops import SHAPE_OPS
from tensorstep.core.model import NEG_INF, NON_FINITE, UNCHECKED, Array, Phase, Role, Site
from tensorstep.core.session import Session
from tensorstep.core.trace.trace import Trace, TraceTensor
from tensorstep.core.verdict import Birth, Cause, Failure, Outcome, Verdict
from tensorstep.core.wording import counted
from tensorstep.plugins.blame.lineage import Origin
from tensorstep.plugins.blame.replay import Replay, stores

_MOST_NAMED = 3


@dataclass(frozen=True)
class Explanation:
    """`summary` says what was looked at, and what the verdict leaves open."""

    verdict: Verdict | None
    failure: Failure | None = None
    summary: Outcome | str | None = None
    absorbed: tuple[Birth, ...] | None = None


def _arguments(parser: ArgumentParser) -> None:
    parser.add_argument("tensor", nargs="?", help="explain this tensor in place of the harm")
    parser.add_argument("-n", "--number", type=int, help="which execution; -1 is the last")
    parser.add_argument("-a", "--all", action="store_true", help="also list the harmless births")


def _why(session: Session, args: Namespace) -> Explanation:
    trace = session.trace
    if args.tensor:
        return _explain_tensor(_chosen(trace, args.tensor, args.number))
    if outcome := trace.outcome:
        absorbed = tuple(outcome.absorbed) if args.all else None
        summary = None if outcome.verdict else outcome
        return Explanation(outcome.verdict, outcome.failure, summary, absorbed)
    return _explain_dump(trace, args.all)


def _chosen(trace: Trace, name: str, number: int | None) -> TraceTensor:
    """Without a number: the execution at the harm, or else the first that is not finite."""
    executions = trace.executions(name)
    if number is not None:
        return executions.execution(number)
    if trace.stopped:
        return executions.latest()
    return next((tensor for tensor in executions if tensor.kinds & NON_FINITE), executions[-1])


def _explain_tensor(tensor: TraceTensor) -> Explanation:
    ranked = "ranks" in tensor.trace.info
    name = tensor.trace.names.full_name(tensor.row) if ranked else tensor.name
    label = f"{name} (execution {tensor.execution})"
    if tensor.kinds & NON_FINITE:
        replay = Replay(tensor.trace, tensor.row, alone=True)
        verdict, notes = replay.verdict(tensor.row, label)
        return Explanation(verdict, summary="\n".join(notes) or None)
    if tensor.kinds & UNCHECKED:
        raise NotRecordedError(f"the trace does not tell whether {label} is finite")
    return Explanation(None, summary=f"{label} holds no NaN or Inf.")


def _explain_dump(trace: Trace, list_all: bool) -> Explanation:
    """A dump does not say where values took effect, so what was fetched or final is judged."""
    replay = Replay(trace, trace.columns.count - 1)
    fetched, missing = _fetched(trace)
    outputs = replay.bad[(fetched | _final(trace))[replay.bad]].tolist()

    def suspicion(row: int) -> tuple[int, ...]:
        flow = replay.flow(row)
        born, given = flow.origin.record, flow.origin.birth.cause in (Cause.DATA, Cause.LITERAL)
        meant = (not flow.accidental, flow.improbable and flow.kinds == NEG_INF, given)
        tensor = TraceTensor(trace, row)
        telling = (tensor.step, tensor.site.phase is Phase.BACKWARD, -row)
        return (*meant, born.step, not fetched[row], born.id, *telling)

    firsts: dict[Origin, int] = {}
    for row in sorted(outputs, key=suspicion):
        firsts.setdefault(replay.flow(row).origin, row)
    if firsts:
        row = next(iter(firsts.values()))
        subject = f"The {'fetched' if fetched[row] else 'output'} {TraceTensor(trace, row).name}"
        verdict, notes = replay.verdict(row, subject)
        notes += _other_outputs(trace, list(firsts.values()))
    else:
        verdict, notes = None, [*_nothing_final(trace, replay), *_unseen(trace, replay, missing)]
    guilty = {origin.birth.place.tensor for origin in firsts}
    births = (birth for birth in replay.births.absorbed(None) if birth.place.tensor not in guilty)
    return Explanation(verdict, None, "\n".join(notes) or None, tuple(births) if list_all else None)


def _fetched(trace: Trace) -> tuple[Array, list[str]]:
    """True for each row that a run gave back; and the fetches that have no row."""
    fetched, missing = np.zeros(trace.columns.count, bool), []
    for name, steps in trace.fetches.items():
        rows = trace.names.rows(name)
        rows = rows[trace.columns["listed"][rows] & np.isin(trace.columns["step"][rows], steps)]
        fetched[rows] = True
        missing += [name] * (not len(rows))
    return fetched, missing


def _final(trace: Trace) -> Array:
    """True for each row that no dumped op went on with, or that was stored in a variable."""
    columns = trace.columns
    goes_on = trace.rows_where(
        lambda site: site.role not in (Role.CHECK, Role.DECIDE) and site.op not in SHAPE_OPS
    )
    final = np.ones(columns.count, bool)
    final[columns["inputs"][np.repeat(goes_on, columns["input_count"])]] = False
    for name in {name for site in trace.sites if stores(site) for name in site.inputs}:
        final[trace.names.rows(name)] = True
    return final


def _other_outputs(trace: Trace, rows: list[int]) -> list[str]:
    """The first row has been explained, so its name's later executions are no news."""
    tensors: dict[str, TraceTensor] = {}
    for row in rows:
        tensors.setdefault(trace.names.full_name(row), TraceTensor(trace, row))
    others = _some([_command(tensor) for tensor in tensors.values()][1:])
    return [f"Other outputs hold NaN or Inf that was born elsewhere: {others}."] if others else []


def _nothing_final(trace: Trace, replay: Replay) -> Iterator[str]:
    listed = trace.columns["listed"]
    checked = int(np.count_nonzero(listed & (replay.kinds != UNCHECKED)))
    if len(replay.bad):
        yield (
            f"NaN or Inf is in {len(replay.bad):,} of {counted(checked, 'checked tensor')}, though "
            "in none that was fetched or final. A dump does not tell whether it did harm."
        )
        yield f"The first: {_command(TraceTensor(trace, int(replay.bad[0])))}."
    elif (unknown := int(np.count_nonzero(listed)) - checked) > checked:
        raise NotRecordedError(
            f"the dump does not tell whether {unknown:,} of its {checked + unknown:,} tensors are "
            "finite; none is known to hold NaN or Inf"
        )
    else:
        yield f"No NaN or Inf is in the {counted(checked, 'checked tensor')}."


def _unseen(trace: Trace, replay: Replay, missing_fetches: list[str]) -> Iterator[str]:
    listed = trace.columns["listed"]
    if unknown := int(np.count_nonzero(listed & (replay.kinds == UNCHECKED))):
        yield f"The health of {counted(unknown, 'more tensor')} is unknown."
    if missing_fetches:
        yield f"Fetched but not dumped, and so not checked: {_some(missing_fetches)}."
    dumped = {trace.sites[site].name for site in set(trace.columns["site"][listed].tolist())}
    if hidden := [s.name for s in trace.sites if s.name not in dumped and _makes_values(s)]:
        yield f"Not dumped, and so not checked: {_some(hidden)}."
    yield from trace.warnings


def _makes_values(site: Site) -> bool:
    is_plumbing = site.op.startswith(("_", "NoOp")) and site.role is not Role.ENTER
    return not is_plumbing and not stores(site)


def _command(tensor: TraceTensor) -> str:
    return f"`why {quote(tensor.name)} -n {tensor.execution}`"


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if names[_MOST_NAMED:] else ""
    return ", ".join(names[:_MOST_NAMED]) + more


WHY = Command(
    "why",
    _why,
    "Name the op and line that made the harmful NaN or Inf, or the one in a tensor.",
    arguments=_arguments,
    complete=lambda session, word: session.trace.tensors.names(),
)
