"""Imports the libraries once, and forks for each command line that it reads."""

import json
import os
import runpy
import sys
import traceback

import lightning  # noqa: F401
from transformers import GPT2LMHeadModel, Trainer  # noqa: F401


def execute(words):
    sys.argv = words
    if words[0] == "tensorstep":
        runpy.run_module("tensorstep", run_name="__main__")
    else:
        runpy.run_path(words[0], run_name="__main__")


for line in sys.stdin:
    folder, *words = json.loads(line)
    if not os.fork():
        os.chdir(folder)
        for number, name in enumerate(("out", "err"), 1):
            os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
        status = 0
        try:
            execute(words)
        except SystemExit as exit:
            status = exit.code or 0
        except BaseException:
            traceback.print_exc()
            status = 1
        sys.stdout.flush()
        os._exit(status)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
