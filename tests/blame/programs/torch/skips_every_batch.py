import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 4)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(80):
    out = model(torch.randn(8, 4))
    loss = out.log().mean()  # culprit: forward, loss
    if loss.isnan():
        continue
    opt.zero_grad()
    loss.backward()
    opt.step()
print("done")
