"""A verdict without a birth, and the closing line of a run that has not traced every step."""

from dataclasses import replace

from tensorstep.core.document import Document, Line, Span, Style, Text
from tensorstep.core.extensions import View
from tensorstep.core.verdict import Outcome, Verdict
from tensorstep.core.wording import counted

UNTRACED = "were checked only at their updates"


def render(result: object, view: View) -> Document | None:
    if isinstance(result, Verdict) and result.birth is None:
        return _sighting(result, view)
    if isinstance(result, Outcome) and any(gap.endswith(UNTRACED) for gap in result.gaps):
        return _closing_line(result, view)
    return None


def _sighting(verdict: Verdict, view: View) -> Document:
    lines: list[Line] = [Span(verdict.headline, Style.ALARM), ""]
    lines += [f"  {note}" for note in verdict.statement]
    lines += [""] * bool(verdict.statement)
    return Document([Text(lines + _remedy(view))], verdict.headline, alarm=True)


def _remedy(view: View) -> list[Line]:
    from tensorstep.plugins.guard.rerun import command_from

    run = view.session.run
    patrols = (getattr(watch.listener, "patrol", None) for watch in (run.watches if run else ()))
    if run is None or (patrol := next(filter(None, patrols), None)) is None:
        return []
    if command := command_from(run, patrol.pin):
        return ["To find the op and line where it was born, run:", Span(command, Style.STRONG), ""]
    return [f"To find where it was born, trace every step from there: --from-step {patrol.pin}", ""]


def _closing_line(outcome: Outcome, view: View) -> Document | None:
    """The gap gives the steps, so the count of ops must not seem to cover them."""
    if outcome.ops:
        return view.session.render(replace(outcome, steps=0)) if outcome.steps else None
    parts = ["no op was traced" if outcome.verdict else "no NaN or Inf reached an update"]
    if outcome.skipped:
        parts[0] += f", {counted(outcome.skipped, 'update')} skipped"
    return Document.of(f"tensorstep: {'; '.join([*parts, *outcome.gaps])}.")
