"""The frontend for Jupyter and IPython: magics, HTML displays, and figures that update in place."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorstep.core.session import Session


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext tensorstep` calls."""
    from tensorstep.frontends.notebook.magics import install

    install(shell)


def interact(session: Session) -> None:
    """Takes commands in the notebook's input box, as pdb does."""
    from tensorstep.frontends.notebook.prompt import take_turn

    take_turn(session)
