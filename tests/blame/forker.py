"""Imports the modules that it is given, and then runs each request in a fork of itself.

A request is a line of JSON. Its answer is the exit status; the output is in `out` and `err`.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import signal
import sys
from functools import partialmethod


def next_request():
    """Returns only in a fork."""
    for line in sys.stdin:
        if not (child := os.fork()):
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    os._exit(0)


def start(folder, environment, args, deferred):
    signal.alarm(300)
    os.chdir(folder)
    os.environ.update(environment)
    for number, name in enumerate([os.devnull, "out", "err"]):
        os.dup2(os.open(name, os.O_RDWR | os.O_CREAT | os.O_TRUNC), number)
    if deferred:
        from tensorstep.core.capture.settings import Settings

        Settings.__init__ = partialmethod(Settings.__init__, defer_checks=True)
    if args[0] == "-m":
        sys.argv = args[1:]
        runpy.run_module(args[1], run_name="__main__")
    else:
        sys.argv, sys.path[0] = args, os.path.dirname(args[0])
        runpy.run_path(args[0], run_name="__main__")


def leave():
    """After the program's own exit handlers. Taking the framework apart would be slow."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    status = 1
    atexit.register(leave)
    for module in sys.argv[1:]:
        importlib.import_module(module)
    gc.freeze()  # or each fork would copy all their pages
    try:
        start(**next_request())
        status = 0
    except SystemExit as end:
        status = end.code or 0
