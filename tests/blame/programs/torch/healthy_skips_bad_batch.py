import torch
from torch import nn

torch.manual_seed(0)
data = torch.randn(12, 8, 4)
data[5, 2, 1] = 0
data[11, 0, 0] = 0
model = nn.Linear(4, 1)
opt = torch.optim.Adam(model.parameters(), lr=1e-2)
for step, x in enumerate(data):
    loss = model(x.abs().log()).square().mean()
    if not torch.isfinite(loss):
        print("step", step, "skipped, loss", loss.item())
        continue
    opt.zero_grad()
    loss.backward()
    opt.step()
    print("step", step, "loss", loss.item())
