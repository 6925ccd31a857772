"""Matplotlib figures that a program draws while it runs: shown in place, or else saved."""

import io
import re
import sys
from collections.abc import Callable, Hashable
from itertools import count
from pathlib import Path
from typing import Any

from tensorstep.core.display import load_notebook_frontend
from tensorstep.core.errors import TensorstepError
from tensorstep.core.faults import notice

_FOLDER = "tensorstep-figures"
_LONGEST_NAME = 80


class Figures:
    """A frontend that can show pictures sets `viewer`, which gets a key and a PNG image."""

    viewer: Callable[[Hashable, bytes], object] | None = None
    files: dict[tuple[Path, Hashable], Path] = {}  # noqa: RUF012


def show_figure(key: Hashable, figure: Any) -> None:
    """Show a matplotlib figure in place of the last one with this key. `str(key)` names it."""
    image = io.BytesIO()
    figure.savefig(image, format="png", bbox_inches="tight")
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close(figure)  # or figures would pile up, and a notebook would show each again
    load_notebook_frontend()
    (Figures.viewer or _save)(key, image.getvalue())


def is_figure(candidate: object) -> bool:
    module = sys.modules.get("matplotlib.figure")
    return module is not None and isinstance(candidate, module.Figure)


def _save(key: Hashable, image: bytes) -> None:
    folder = Path(_FOLDER).absolute()
    try:
        folder.mkdir(exist_ok=True)
        if (folder, key) not in Figures.files:
            Figures.files[folder, key] = path = _new_file(folder, str(key))
            notice(f"the figure of {key} is kept up to date in {Path(_FOLDER, path.name)}")
        path = Figures.files[folder, key]
        (draft := path.with_name(f".{path.name}.part")).write_bytes(image)
        draft.replace(path)  # an image viewer never finds half a file
    except OSError as error:
        raise TensorstepError(f"cannot save a figure in {folder}: {error.strerror}") from error


def _new_file(folder: Path, name: str) -> Path:
    stem = re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII).strip("._")[:_LONGEST_NAME] or "figure"
    for number in count(1):
        path = folder / f"{stem}{f'-{number}' * (number > 1)}.png"
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            continue
        return path
    raise AssertionError("count() has no end")
