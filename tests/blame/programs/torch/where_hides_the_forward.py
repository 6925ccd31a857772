import torch
from torch import nn

torch.manual_seed(0)
w = nn.Parameter(torch.randn(16))
opt = torch.optim.SGD([w], lr=0.1)
for _ in range(3):
    root = w.sqrt()  # culprit: backward, parameter
    loss = torch.where(w > 0, root, 0.0).sum()
    opt.zero_grad()
    loss.backward()
    opt.step()
