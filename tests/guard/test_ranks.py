"""ts.guard in a job of two ranks, of which only rank 1 has a fault."""

import subprocess
import sys

PROGRAM = """
import sys
import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
import tensorstep as ts

rank = int(sys.argv[1])
dist.init_process_group("gloo", init_method="file://" + sys.argv[2], rank=rank, world_size=2)

for style in ("ddp", "first step", "gathering", "fsdp"):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 2))
    if style == "fsdp":
        fully_shard(model, mesh=dist.init_device_mesh("cpu", (2,)))
    else:
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters())

    @ts.guard
    def step(x):
        optimizer.zero_grad()
        if style == "gathering":
            dist.all_gather([torch.zeros(1), torch.zeros(1)], torch.ones(1))
        loss = model(x.log()).square().mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        dist.all_reduce(total := loss.detach().clone())
        optimizer.step()
        return total.item()

    bad = 0 if style == "first step" else 2
    for index in range(4):
        try:
            total = step(torch.full((3, 4), -1.0 if (rank, index) == (1, bad) else 2.0))
        except ts.HarmError as error:
            place = error.verdict.culprit
            print(style, index, place and (place.op, place.line, place.rank, place.step))
    assert total == total
dist.destroy_process_group()
"""


def test_both_ranks_name_the_faulty_one_and_can_go_on(shell, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    path = shell.write("train.py", PROGRAM)
    commands = ([sys.executable, path, str(rank), shell.folder / "store"] for rank in (0, 1))
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    try:
        outputs = [rank.communicate(timeout=200)[0].splitlines() for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    steps = {"ddp": 2, "first step": 0, "gathering": 2, "fsdp": 2}
    expected = [f"{style} {step} ('log', 24, 1, {step})" for style, step in steps.items()]
    assert outputs == [expected, expected]
    assert [rank.returncode for rank in ranks] == [0, 0]
