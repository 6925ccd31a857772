"""tensorstep, a debugger for tensor programs.

Everything that programs and plugins need is here. `__init__.pyi` lists the names; each is imported
on first use, so that starting the command line stays quick.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
