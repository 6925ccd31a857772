import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        h = self.linear(x)
        h = h * (h > 0)
        return x + h.sqrt()  # culprit: backward, parameter


blocks = nn.ModuleList([Block(), Block()])
opt = torch.optim.SGD(blocks.parameters(), lr=0.01)
h = torch.randn(32, 4, requires_grad=True)
h = checkpoint(blocks[0], h, use_reentrant=True)
h = checkpoint(blocks[1], h, use_reentrant=False)
h.pow(2).sum().backward()
opt.step()
