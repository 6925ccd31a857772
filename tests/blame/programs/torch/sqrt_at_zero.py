import torch
from torch import nn

torch.manual_seed(0)
x = torch.randn(24, 10)
labels = torch.arange(24) % 4
same = labels[:, None] == labels[None, :]
blocked = torch.zeros(24, 24).masked_fill(same, float("inf"))
net = nn.Sequential(nn.Linear(10, 16), nn.Tanh(), nn.Linear(16, 4))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
for step in range(4):
    emb = net(x)
    diff = emb[:, None] - emb[None, :]
    sq = diff.pow(2).sum(-1)
    dist = sq.sqrt()  # culprit: backward, parameter
    far_pos = (dist * same).max(1).values
    near_neg = (dist + blocked).min(1).values
    loss = (far_pos - near_neg + 0.2).relu().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    print("step", step, "loss", loss.item())
