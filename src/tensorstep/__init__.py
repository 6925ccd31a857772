"""tensorstep, a debugger for tensor programs.

Everything that programs and plugins need is here. `__init__.pyi` lists the names; each is imported
on first use, so that starting the command line stays quick.

PYTEST_DONT_REWRITE: pytest would warn that a package with a plugin was imported before it.
"""

from tensorstep.core import shadowing

shadowing.shield()

import lazy_loader  # noqa: E402  # only now can no file of the user's take its place

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    with shadowing.libraries_only():
        globals()[name] = found = _load(name)
    return found
