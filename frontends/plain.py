"""Commands in, text out."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain, islice

from tensorstep.core.document import Span, Style
from tensorstep.core.faults import notice
from tensorstep.core.session import Response, Session
from tensorstep.frontends.line_editing import line_editing
from tensorstep.frontends.terminal import print_lines, showing_progress

PROMPT = "tensorstep> "
_NEVER_CUT = 60  # lines; scrolling back over so few is less trouble than paging
_HINT = Span("... `more` shows the next page, and `more all` the rest.", Style.FAINT)


def interact(session: Session) -> None:
    pager = _Pager(session)
    with line_editing(session) if session.interactive else nullcontext():
        for line in session.lines(_prompt):
            try:
                if session.interactive and line.split() in (["more"], ["more", "all"]):
                    pager.go_on(to_end=line != "more")
                else:
                    pager.begin(line)
            except KeyboardInterrupt:
                if not session.interactive:
                    raise
                print()
                notice("cancelled")


class _Pager:
    """Shows long output a page at a time to a person, and all of it to anything else."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._rest: tuple[Response, Iterator[list[Span]]] | None = None

    def begin(self, line: str) -> None:
        with showing_progress(line):
            response = self._session.execute(line)
            document = response.document
        if response.error is None:
            self._rest = response, document.lines()
            self.go_on(
                to_end=not (self._session.interactive and self._session.preferences["paging"])
            )
        else:
            notice(response.error)
        if response.written:
            notice(f"wrote {response.written}")

    def go_on(self, *, to_end: bool) -> None:
        if self._rest is None:
            notice("there is no more")
            return
        (response, lines), self._rest = self._rest, None
        with response.showing():
            page = max(shutil.get_terminal_size().lines - 3, 5)
            with showing_progress(response.line):
                ahead = [] if to_end else list(islice(lines, max(page, _NEVER_CUT) + 1))
            if len(ahead) > max(page, _NEVER_CUT):
                self._rest = response, chain(ahead[page:], lines)
                print_lines([*ahead[:page], [_HINT]], sys.stdout)
            else:
                print_lines(chain(ahead, lines), sys.stdout)
        if response.error is not None:
            notice(response.error)


def _prompt() -> str:
    from tensorstep.frontends.history import remember

    try:
        if (line := input(PROMPT)).strip():
            remember(line)
        return line
    except KeyboardInterrupt:
        print()
        return "#"  # an empty line would repeat the last step
    except EOFError:
        print()
        raise
