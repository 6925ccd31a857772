import torch
from torch import nn

torch.manual_seed(0)
w = nn.Parameter(torch.tensor([0.0, 1.0, 2.0]))
opt = torch.optim.SGD([w], lr=0.01)
for _ in range(4):
    loss = w.sqrt().sum()
    opt.zero_grad()
    loss.backward()
    w.grad.nan_to_num_(0.0, 0.0, 0.0)
    opt.step()
print(loss.item())
