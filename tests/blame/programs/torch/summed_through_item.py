import torch
from torch import nn
from torch.nn import functional as F

torch.manual_seed(0)
model = nn.Linear(4, 3).eval()
total, batches = 0.0, 0
with torch.no_grad():
    for batch in range(6):
        targets = torch.randint(3, (5,)) if batch != 2 else torch.full((5,), -100)
        loss = F.cross_entropy(model(torch.randn(5, 4)), targets)  # culprit: forward, state
        total += loss.item()
        batches += 1
print(f"validation loss {total / batches:.4f}")
