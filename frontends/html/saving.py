"""`tensorstep report`, and the debugger's `report`."""

import os
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from tensorstep.core.errors import TensorstepError
from tensorstep.core.faults import notice
from tensorstep.core.output import output_file, refuse_to_overwrite
from tensorstep.core.registry import Registry
from tensorstep.core.session import Session
from tensorstep.core.trace.opening import open_trace
from tensorstep.core.trace.trace import Trace
from tensorstep.core.wording import format_size
from tensorstep.frontends.html.report import Report
from tensorstep.frontends.terminal import showing_progress


def report_on_path(registry: Registry, args: Namespace) -> int:
    output = Path(os.path.expanduser(args.output))
    for path in filter(None, (args.path, args.other)):
        if output.exists() and path.exists() and output.samefile(path):
            raise TensorstepError(f"{args.output} is the trace itself; choose another output")
    _check_output(args)
    with showing_progress("report"):
        session = Session(registry, open_trace(args.path, registry), script=())
        if args.other is not None:
            session.trace.info["opened"] = str(args.path)  # what the comparison calls it
            session.compare_with(args.other)
        written = _write(session, args.path.absolute().name, args.output)
    notice(f"wrote {written}")
    return 0


def report_on_session(session: Session, args: Namespace) -> str:
    _check_output(args)
    # A page has no terminal to fit, and a part that it lacks is no failed command.
    own = Session(session.registry, _as_recorded(session), script=())
    own.pairing, own.comparison = session.pairing, session.comparison
    return f"Wrote {_write(own, '', args.output)}"


def _as_recorded(session: Session) -> Trace:
    """A live run has whole files, but scripts hold secrets: share only what a trace would hold."""
    trace, run = session.trace, session.run
    if run is None:
        return trace
    frames = {frame for site in trace.sites for frame in site.stack}
    if (verdict := run.outcome.verdict) and verdict.frame:
        frames.add(verdict.frame)
    source: dict[str, dict[int, str]] = {}
    for frame in frames:
        first, lines = run.sources.to_store(frame)
        if lines:
            source.setdefault(frame.file, {}).update(enumerate(lines, first))
    return replace(trace, source=source)


def _check_output(args: Namespace) -> None:
    if not args.force:
        refuse_to_overwrite(args.output, "use --force to overwrite it")


def _write(session: Session, name: str, path: str) -> str:
    page = Report(session, name).page().encode()  # first, so that a failure costs no earlier file
    with output_file(path) as file:
        file.write(page)
    return f"{path} ({format_size(len(page))})"
