"""Imports PyTorch once, and then forks the ranks of each job that standard input asks for."""

import json
import os
import runpy
import signal
import sys
import time
import traceback

import torch._dynamo
import torch.distributed.fsdp  # noqa: F401

from tensorstep.core.capture import termination
from tensorstep.frontends import job_ending
from tensorstep.frontends.cli import main


def be_rank(job, environment):
    os.chdir(job["folder"])
    os.environ.update(environment)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(f"{name}.txt", os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    signal.alarm(120)  # a rank that hangs
    if "PATIENT" not in environment:  # most jobs have no rank that needs to catch up
        job_ending._TO_CATCH_UP, termination._PATIENCE = 0.4, 0.3
    job_ending._TO_UNWIND = int(environment.get("TO_UNWIND", job_ending._TO_UNWIND))
    time.sleep(0.5 * (environment.get("LATE_RANK") == environment["RANK"]))
    if job["words"][0] == "run":
        return main(job["words"])
    sys.argv = job["words"]
    runpy.run_path(sys.argv[0], run_name="__main__")
    return 0


def start(job, environment):
    if process := os.fork():
        return process
    status = 1
    try:
        status = be_rank(job, environment)
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status)


for line in sys.stdin:
    job = json.loads(line)
    ranks = [start(job, environment) for environment in job["environments"]]
    print(json.dumps([os.waitstatus_to_exitcode(os.waitpid(r, 0)[1]) for r in ranks]), flush=True)
