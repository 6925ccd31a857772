"""`tensorstep run`."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tensorstep.core.capture.interrupts import pausing_at_ctrl_c
from tensorstep.core.capture.program import Program
from tensorstep.core.capture.run import Run
from tensorstep.core.capture.settings import Settings
from tensorstep.core.document import Document
from tensorstep.core.errors import FINDING, MISUSE, TensorstepError
from tensorstep.core.registry import Registry, notice
from tensorstep.core.session import Session
from tensorstep.core.source import without_our_frames
from tensorstep.frontends.terminal import print_document


def run_program(registry: Registry, args: Namespace, frontend: Callable[[Session], object]) -> int:
    program = _program(args)
    run = Run(registry, _settings(args, program, frontend))
    report = _report_path(args)
    program.locate(registry.backends.values(), args)
    process = os.getpid()
    run.start(sys._getframe())
    error = None
    try:
        with pausing_at_ctrl_c(run):
            program.execute(run)
    except BaseException as raised:
        error = raised
    if os.getpid() != process:  # a child that the program forked
        return _own_status(error)
    run.finish(error)
    if isinstance(error, TensorstepError):
        raise error
    status = _conclude(run, error)
    if report:
        _write_report(report, run)
    if run.session.failed:
        return MISUSE
    if run.outcome.verdict or run.outcome.match:
        return FINDING
    if isinstance(error, KeyboardInterrupt):
        sys.excepthook = lambda *_: None  # it has been shown; Python then ends by the signal
        raise error
    return status


def _program(args: Namespace) -> Program:
    is_module = args.module is not None
    words = [*(args.module or ()), *args.program]
    if words[:1] == ["--"]:
        del words[0]
    if not words:
        raise TensorstepError("run what? Give a script, or -m and a module")
    return Program(words[0], words[1:], is_module)


def _settings(args: Namespace, program: Program, frontend: Callable[[Session], object]) -> Settings:
    if args.record and not args.output:
        raise TensorstepError("--record needs -o PATH, the file to record to")
    for path in filter(None, (args.output, args.json)):
        if path.exists() and os.path.exists(program.target) and path.samefile(program.target):
            raise TensorstepError(f"{path} is the program itself; choose another output")
    if args.output and args.json and args.output.resolve() == args.json.resolve():
        raise TensorstepError(f"-o and --json both name {args.json}")
    return Settings(
        program=os.path.basename(program.target),
        launched=True,
        output=args.output,
        force=args.force,
        values=args.record == "values",
        embed_source=args.embed_source,
        disk_budget=args.disk_budget,
        memory_budget=args.memory_budget or Settings.memory_budget,
        watch=args.watch,
        exclude=args.exclude,
        harmless=args.harmless or (),
        keep_going=args.keep_going,
        show=_show,
        frontend=frontend,
        script=args.commands,
        options=args,
    )


def _report_path(args: Namespace) -> Path | None:
    """Checked before the run, so that a long run does not end in an error about it."""
    path: Path | None = args.json
    if path is None:
        return None
    if path.is_file() and path.stat().st_size and not args.force:
        raise TensorstepError(f"{path} exists; use --force to overwrite it")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise TensorstepError(f"cannot write {path}: not a file in a writable folder")
    return path.absolute()


def _write_report(path: Path, run: Run) -> None:
    try:
        path.write_text(json.dumps(run.outcome.as_json(), indent=2) + "\n")
    except OSError as error:
        raise TensorstepError(f"cannot write {path}: {error.strerror}") from error


def _conclude(run: Run, error: BaseException | None) -> int:
    """Show how the run ended, give the debugger its turn, and return the program's own status."""
    outcome = run.outcome
    if outcome.failure and not outcome.verdict:
        _show(run.session.render(outcome.failure))
    status = 0 if error is run.signal else _own_status(error)
    _show(run.ending())
    crashed = isinstance(error, Exception) and outcome.ops > 0
    awaited = run.pause_is_due and not isinstance(error, KeyboardInterrupt)
    unseen = (outcome.verdict and not run.interacted) or crashed or awaited
    if run.session.script or (unseen and not run.signal):
        run.pause()
    if run.settings.output:
        notice(f"open the trace with: tensorstep open {run.settings.output}")
    return status


def _own_status(error: BaseException | None) -> int:
    """End as Python would."""
    if error is None:
        return 0
    if not isinstance(error, SystemExit):
        sys.excepthook(type(error), without_our_frames(error), error.__traceback__)
    elif isinstance(error.code, int | None):
        return error.code or 0
    else:
        print(error.code, file=sys.stderr)
    return 1


def _show(document: Document) -> None:
    with suppress(OSError, ValueError):  # the program may have closed its streams
        sys.stdout.flush()
    with suppress(OSError, ValueError):
        print_document(document, sys.__stderr__ or sys.stderr)
