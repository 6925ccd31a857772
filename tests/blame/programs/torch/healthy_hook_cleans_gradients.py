import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 1)
opt = torch.optim.SGD(model.parameters(), 0.1)
for p in model.parameters():
    p.register_hook(lambda g: torch.nan_to_num(g, 0.0, 0.0, 0.0))
for step in range(6):
    x = torch.rand(4, 3) - float(step == 2)
    loss = model(x.sqrt()).pow(2).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(loss.item())
