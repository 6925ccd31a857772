import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(6):
    x = torch.rand(8, 4) - float(step == 2)
    x = x.sqrt()  # culprit: forward, state
    loss = model(x).square().mean()
    if loss.isnan():
        continue
    opt.zero_grad()
    loss.backward()
    opt.step()
