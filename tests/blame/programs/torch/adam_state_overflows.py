import torch
from torch import nn

torch.manual_seed(0)
w = nn.Parameter(torch.ones(3))
opt = torch.optim.Adam([w])
for step in range(3):
    loss = (w * (1e25 if step == 1 else 1.0)).sum()
    opt.zero_grad()
    loss.backward()
    opt.step()  # culprit: optimizer, state
