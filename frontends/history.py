"""The commands that were typed, in one file for every frontend and session."""

from contextlib import suppress
from itertools import groupby
from pathlib import Path

from platformdirs import user_data_path

_KEPT = 1000  # lines


def load_history() -> list[str]:
    """Oldest first."""
    lines = []
    with suppress(OSError):
        lines = _path().read_text("utf-8", "replace").splitlines()
        if len(lines) > 2 * _KEPT:
            _path().write_text("".join(f"{line}\n" for line in lines[-_KEPT:]), "utf-8")
    return [line for line, _ in groupby(lines[-_KEPT:])]


def remember(line: str) -> None:
    """At once, so that a crash loses nothing and sessions side by side all count."""
    with suppress(OSError):  # a read-only home costs only the history
        _path().parent.mkdir(parents=True, exist_ok=True)
        with _path().open("a", encoding="utf-8", errors="replace") as file:
            file.write(f"{line}\n")


def _path() -> Path:
    return user_data_path("tensorstep") / "history"
