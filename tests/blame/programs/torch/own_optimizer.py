import torch
from torch import nn

torch.manual_seed(0)


class Normalised(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})

    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            direction = p.grad / p.grad.abs()  # culprit: optimizer, parameter
            p.add_(direction, alpha=-0.01)


model = nn.Embedding(10, 2)
opt = Normalised(model.parameters())
model(torch.tensor([1, 2])).sum().backward()
opt.step()
