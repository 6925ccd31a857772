"""Commands in, text out."""

import sys

from tensorstep.core.registry import notice
from tensorstep.core.session import Session
from tensorstep.frontends.terminal import print_document

PROMPT = "tensorstep> "


def interact(session: Session) -> None:
    for line in session.lines(_prompt):
        try:
            response = session.execute(line)
            if response.error is None:
                print_document(response.document, sys.stdout)
            else:
                notice(response.error)
        except KeyboardInterrupt:
            if not session.interactive:
                raise
            print()


def _prompt() -> str:
    try:
        return input(PROMPT)
    except KeyboardInterrupt:
        print()
        return ""
    except EOFError:
        print()
        raise
