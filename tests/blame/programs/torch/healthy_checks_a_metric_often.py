import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 2)
opt = torch.optim.SGD(model.parameters(), 0.1)
opt.zero_grad()
model(torch.randn(2, 3)).sum().backward()
opt.step()
total = 0.0
for _ in range(70):
    pred = model(torch.randn(4, 3)).argmax(1)
    positives = pred == 5
    precision = positives.sum() / positives.sum()
    if not torch.isnan(precision):
        total += precision.item()
print("precision total", total)
