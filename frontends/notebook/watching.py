"""`%%tensorstep`: its options, and how its run ends."""

from argparse import ArgumentParser

from tensorstep.core.capture.run import Run
from tensorstep.core.document import Document, Span, Style, Text, printable
from tensorstep.core.errors import TensorstepError
from tensorstep.core.extensions import Command
from tensorstep.core.grammar import CommandParser
from tensorstep.core.registry import Registry
from tensorstep.core.verdict import HarmError
from tensorstep.frontends.notebook.cells import shown_as
from tensorstep.frontends.notebook.prompt import take_turn
from tensorstep.frontends.notebook.screens import show
from tensorstep.frontends.run_options import (
    add_plugin_options,
    add_watching_options,
    settings_from,
    settle_options,
)

_HINT = Span("Look into it with %tensorstep COMMAND; %tensorstep help lists them.", Style.FAINT)


def configured_run(line: str) -> Run:
    """A run with the options that follow the magic, which plugins add to as they do to `run`."""
    registry = Registry()
    parser = CommandParser(Command("%%tensorstep", print, arguments=_arguments))
    add_plugin_options(registry, parser)
    args, redirect = parser.read(line)
    if redirect:
        raise TensorstepError("%%tensorstep takes no >; put an expression in quotes")
    settle_options(registry, args)
    output = args.output and args.output.expanduser().absolute()
    settings = settings_from(
        args, program="notebook", output=output, show=show, frontend=take_turn, attended=True
    )
    return Run(registry, settings)


def _arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-c", dest="commands", action="append")
    add_watching_options(parser)
    parser.set_defaults(program=[], module=None, ui=None, json=None)  # a plugin may read them


def conclude(run: Run) -> None:
    outcome = run.outcome
    if outcome.failure and not outcome.verdict:
        show(run.session.render(outcome.failure))
    ending = run.ending()
    hint = [Text([_HINT])] if outcome.verdict or outcome.failure or outcome.match else []
    # The closing line alone is no finding, if the verdict was shown before.
    show(Document([*ending.blocks, *hint], alarm=ending.alarm and len(ending.blocks) > 1))
    if run.session.script:
        run.pause()


def stop_of(signal: BaseException) -> BaseException:
    """The error that ends a stopped cell, and so a "Run All". Its cause has been shown."""
    reason = signal.verdict.headline if isinstance(signal, HarmError) else "the cell was stopped"
    return shown_as(signal, [f"{type(signal).__name__}: {printable(reason)}"])
