"""Ranks that the program starts itself, and that use tensorstep from Python."""

import sys

import torch
import torch.distributed as dist

import tensorstep as ts


def train(rank):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(3):
        loss = (model(torch.ones(2)).abs() - 9 * (step == rank == 1)).sqrt()  # born
        loss.backward()
        optimizer.step()


def work(rank, store):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    with ts.record("traces"):
        train(rank)
    with ts.record(f"rank{rank}.tstep"):
        torch.ones(1)
    try:
        with ts.watch():
            train(rank)
    except ts.HarmError as error:
        birth = error.verdict.birth
        sys.stdout.write(f"{rank} {birth.place.rank} {birth.cause}\n")
        sys.stdout.flush()
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(work, (sys.argv[1],), nprocs=2, start_method="fork")
