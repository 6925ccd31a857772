import torch

torch.manual_seed(0)
with torch.inference_mode():
    weights = torch.randn(8) * 1e5
    small = weights.to(torch.float16)  # culprit: forward, result
    torch.save({"weights": small}, "weights.pt")
print("saved")
