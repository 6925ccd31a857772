import torch
from torch import nn

torch.manual_seed(0)
w = nn.Parameter(torch.tensor([1.0, -1.0]))
opt = torch.optim.SGD([w], lr=0.1)


def closure():
    opt.zero_grad()
    loss = w.sqrt().sum()  # culprit: forward, loss
    loss.backward()
    return loss


opt.step(closure)
