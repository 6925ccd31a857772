"""Blame: follows non-finite values from their birth to harm, for every backend."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorstep.core.hookspecs import hookimpl

if TYPE_CHECKING:
    from tensorstep.core.capture.run import Run
    from tensorstep.core.capture.watch import Watch
    from tensorstep.core.document import Document
    from tensorstep.core.extensions import Command, View


@hookimpl
def tensorstep_insert_watches(run: Run) -> list[Watch]:
    from tensorstep.core.capture.watch import Watch
    from tensorstep.plugins.blame.judge import Judge

    judge = Judge(run)
    return [Watch(after=judge.follow, listener=judge, suspicious=True, name="checking for NaN")]


@hookimpl
def tensorstep_commands() -> list[Command]:
    from tensorstep.plugins.blame.why import WHY

    return [WHY]


@hookimpl
def tensorstep_render(result: object, view: View) -> Document | None:
    from tensorstep.plugins.blame.screens import render

    return render(result, view)
