"""Completion and a lasting history for `input()`, where Python has readline."""

from collections.abc import Iterator
from contextlib import contextmanager

from tensorstep.core.session import Session


@contextmanager
def line_editing(session: Session) -> Iterator[None]:
    """readline is one for the whole process, so a paused program gets its own back afterwards."""
    try:
        import readline
    except ImportError:
        yield
        return
    from tensorstep.frontends.history import load_history

    candidates: list[str] = []

    def complete(word: str, number: int) -> str | None:
        if not number:
            candidates[:] = session.complete(readline.get_line_buffer()[: readline.get_endidx()])
        return candidates[number] if number < len(candidates) else None

    def swap_history(lines: list[str]) -> list[str]:
        count = readline.get_current_history_length()
        previous = [readline.get_history_item(number + 1) or "" for number in range(count)]
        readline.clear_history()
        for line in lines:
            readline.add_history(line)
        return previous

    theirs = swap_history(load_history())
    completer, delimiters = readline.get_completer(), readline.get_completer_delims()
    readline.set_completer(complete)
    readline.set_completer_delims(" \t")
    is_editline = "libedit" in (readline.__doc__ or "")
    readline.parse_and_bind("bind ^I rl_complete" if is_editline else "tab: complete")
    try:
        yield
    finally:
        readline.set_completer(completer)
        readline.set_completer_delims(delimiters)
        swap_history(theirs)
