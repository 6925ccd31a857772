"""How objects get a look in a notebook. The frontend that draws them registers itself."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensorstep.core.document import Document
    from tensorstep.core.session import Session


class Displayable(ABC):
    """An object, such as a paused run, that a notebook shows as a Document."""

    @abstractmethod
    def display(self) -> Document: ...

    def display_session(self) -> Session | None:
        """Where the notebook's commands go once this was shown, if it has a session."""
        return None


def load_notebook_frontend() -> None:
    """In a Jupyter kernel, do what `%load_ext tensorstep` does. Elsewhere, nothing."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if hasattr(shell, "kernel"):
        shell.extension_manager.load_extension("tensorstep")  # type: ignore[union-attr]
