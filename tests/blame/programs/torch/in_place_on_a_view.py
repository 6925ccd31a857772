import torch
from torch import nn

torch.manual_seed(0)
w = nn.Parameter(torch.tensor([[1.0, 0.0], [2.0, 3.0]]))
opt = torch.optim.SGD([w], lr=0.1)
h = w * 2
h[0].sqrt_()  # culprit: backward, parameter
other = h.sum()
other.backward()
opt.step()
