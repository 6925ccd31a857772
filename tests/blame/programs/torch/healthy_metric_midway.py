import torch
from torch import nn
from torch.nn import functional as F

torch.manual_seed(0)
model = nn.Linear(4, 2)
opt = torch.optim.SGD(model.parameters(), lr=0.3)
x = torch.randn(64, 4)
y = (x[:, 0] > 0).long()
for epoch in range(8):
    logits = model(x)
    loss = F.cross_entropy(logits, y)
    opt.zero_grad()
    loss.backward()
    opt.step()
    sure = logits.softmax(-1)[:, 1] > 0.85
    precision = (y[sure] == 1).sum() / sure.sum()
    print(f"epoch {epoch} precision {precision:.3f}")
print(f"final loss {loss.item():.3f}")
