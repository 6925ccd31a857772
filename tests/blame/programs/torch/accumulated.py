import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(12):
    mask = (torch.rand(8) < 0.5).float() * (step != 5)
    errors = model(torch.randn(8, 4))[:, 0].square()
    loss = (errors * mask).sum() / mask.sum()  # culprit: forward, loss
    (loss / 4).backward()
    if step % 4 == 3:
        opt.step()
        opt.zero_grad()
