"""Rank 1 comes to harm. The argument says what rank 0 does meanwhile."""

import os
import sys
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, occupation = dist.get_rank(), sys.argv[1]
weight = torch.full((), 1.0 - 2 * rank, requires_grad=True)
optimizer = torch.optim.SGD([weight], 0.1)
if occupation == "finishes":
    time.sleep(0.5 * rank)
    print(weight.sqrt().item())
    sys.exit()
try:
    weight.sqrt().backward()
    optimizer.step()
    time.sleep(99) if occupation == "sleeps" else dist.all_reduce(weight.grad)
finally:
    if occupation == "is cut off":
        dist.destroy_process_group()
    if occupation == "hangs":
        time.sleep(99)
    os.write(1, f"{rank} {torch.ones(2).sum().item()}\n".encode())
