import torch

x, y = torch.meshgrid(torch.linspace(-2, 2, 24), torch.linspace(-2, 2, 24), indexing="xy")
time = torch.zeros(24, 24)
for _ in range(12):
    time += x * x + y * y <= 4
    x, y = x * x - y * y - 0.4, 2 * x * y + 0.3
print("mean escape time", time.mean().item())
