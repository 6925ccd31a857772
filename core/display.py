"""How objects get a look in a notebook. The frontend that draws them registers itself."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorstep.core.document import Document
    from tensorstep.core.session import Response, Session


class Displayable(ABC):
    """A paused program, which a notebook shows as a Document and gives commands to."""

    @abstractmethod
    def display(self) -> Document: ...

    @abstractmethod
    def display_session(self) -> Session | None:
        """Where the notebook's commands go once this was shown; None if it is closed."""

    @abstractmethod
    def execute(self, line: str) -> Response:
        """Run a command, and then the program if it says so. A failure raises TensorstepError."""


def load_notebook_frontend() -> None:
    """In a Jupyter kernel, do what `%load_ext tensorstep` does. Elsewhere, nothing."""
    if hasattr(shell := _shell(), "kernel"):
        shell.extension_manager.load_extension("tensorstep")


def cell_name(filename: str) -> str | None:
    """`In[3]`, if this is the made-up file of an IPython cell."""
    describe = getattr(getattr(_shell(), "compile", None), "format_code_name", None)
    label = describe and describe(filename)  # older versions of IPython cannot tell
    return str(label[1]) if label else None


def _shell() -> Any:
    """The running IPython, without importing it."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython and get_ipython()
