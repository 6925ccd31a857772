import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3)).eval()
x, y = torch.randn(32, 4), torch.randint(3, (32,))
x[:, 2] = 1
x = (x - x.mean(0)) / x.std(0)  # culprit: forward, result
correct = 0
with torch.inference_mode():
    for inputs, labels in zip(x.split(8), y.split(8), strict=True):
        correct += (model(inputs).argmax(1) == labels).sum().item()
print("accuracy", correct / len(x))
