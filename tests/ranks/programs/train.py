"""Arguments: how the model is spread over the ranks, then faults as NAME or NAME@RANK."""

import os
import signal
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

dist.init_process_group("gloo")
rank, wrapper = dist.get_rank(), sys.argv[1]


def has(fault, step=3):
    return step == 3 and (fault in sys.argv or f"{fault}@{rank}" in sys.argv)


torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.Tanh(), nn.Linear(8, 3))
model.register_buffer("mask", torch.tensor([0, 0, -torch.inf]))
mask = model.mask
if wrapper == "fsdp":
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    fully_shard(model[0], mesh=mesh)
    fully_shard(model, mesh=mesh)
else:
    model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=wrapper == "views")
if wrapper == "hooked":
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook

    model.register_comm_hook(None, fp16_compress_hook)
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
torch.manual_seed(1 + rank)
for step in range(6):
    y = model(torch.randn(5, 4))
    loss = (y + mask).softmax(-1)[:, 0].mean()
    loss = loss + (y.abs() - 9 * has("forward", step)).sqrt().mean()  # forward
    loss = loss + (y.abs() - 9 * has("loss", step)).log().mean()  # loss
    loss = loss + (y.square().sum() * (not has("backward", step))).sqrt()  # backward
    if has("checked"):
        assert loss.isfinite()
    if has("crash", step):
        y @ y  # crash
    if has("term", step):
        os.kill(os.getpid(), signal.SIGTERM)
    if has("kill", step):
        os.kill(os.getpid(), signal.SIGKILL)
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    sys.stdout.write(f"{rank} {step} {loss.item().hex()}\n")
    sys.stdout.flush()

score = torch.ones(0 if has("metric") else 2).mean()  # metric
best = torch.tensor(torch.inf if has("placeholder") else 1.0)
bests = [torch.empty(()) for _ in range(dist.get_world_size())]
dist.all_gather(bests, best)
dist.all_reduce(score)
if rank == 0:
    print(f"score {score.item()} {torch.stack(bests)}\n", end="")
else:
    print(f"done {torch.ones(1).sum().item()}\n", end="")
dist.destroy_process_group()
