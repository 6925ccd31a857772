import torch
from torch import nn

torch.manual_seed(0)


class Block(nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.norm = nn.LayerNorm(16)
        self.up = nn.Linear(16, 64)
        self.down = nn.Linear(64, 16)
        self.up.weight.data *= gain
        self.down.weight.data *= gain

    def forward(self, x):
        h = self.norm(x)
        h = self.up(h)
        h = torch.relu(h)
        h = self.down(h)  # culprit: forward, result
        return x + h


model = nn.Sequential(Block(1), Block(30), Block(450), Block(1), nn.LayerNorm(16))
model = model.half().eval()
x = torch.randn(32, 16).half()
with torch.no_grad():
    logits = model(x).float()
    loss = nn.functional.cross_entropy(logits, torch.arange(32) % 16)
print("loss", loss.item())
