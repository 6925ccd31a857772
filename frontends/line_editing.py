"""Completion and a lasting history for `input()`, where Python has readline."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tensorstep.core.session import Session

_HISTORY = 1000  # lines


@contextmanager
def line_editing(session: Session) -> Iterator[None]:
    """readline is one for the whole process, so a paused program gets its own back afterwards."""
    try:
        import readline
    except ImportError:
        yield
        return
    from platformdirs import user_data_path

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

    path, ours = user_data_path("tensorstep") / "history", []
    with suppress(OSError):
        ours = path.read_text("utf-8", "replace").splitlines()
    theirs = swap_history(ours)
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
        ours = swap_history(theirs)[-_HISTORY:]
        with suppress(OSError):  # a read-only home costs only the history
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("".join(f"{line}\n" for line in ours), "utf-8", "replace")
