import torch

torch.manual_seed(0)
a, b = torch.randn(6, 4), torch.randn(5, 4)
b[2] = 0
sim = a @ (b / b.norm(dim=1, keepdim=True)).T  # culprit: forward, result
_, pred = torch.max(sim, 1)
print("accuracy", (pred == torch.arange(6)).float().mean().item())
