import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(4):
    loss = model(torch.randn(8, 4)).pow(1.5).mean()  # culprit: forward, error
    assert not torch.isnan(loss)
    opt.zero_grad()
    loss.backward()
    opt.step()
