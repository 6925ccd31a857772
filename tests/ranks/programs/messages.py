"""A pipeline in which each rank passes a value on, after an exchange that no rank may wait for."""

import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
left, right = (rank - 1) % size, (rank + 1) % size
heard = torch.empty(2)
for work in [dist.irecv(heard, left), dist.isend(torch.full([2], float(rank)), right)]:
    work.wait()
assert heard.tolist() == [left, left]

x = torch.full([2], -1.0 if rank == 0 else 1.0).log()  # born
if sys.argv[1] == "pipeline":
    if rank:
        dist.recv(x, left)
    if right:
        dist.send(x * 2, right)
elif sys.argv[1] == "overflow":
    dist.all_reduce(x := torch.full([2], 3e38))
else:
    x = DTensor.from_local(x, init_device_mesh("cpu", (size,)), [Partial()]).full_tensor()
if not right:
    weight = torch.ones(2, requires_grad=True)
    (weight * x).sum().backward()
    torch.optim.SGD([weight]).step()
dist.barrier()
