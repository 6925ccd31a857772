import torch

hits, seen = torch.tensor([3.0, 0, 2]), torch.tensor([4.0, 0, 2])
recall = hits / seen
print("recall per class", recall)
print("mean recall", recall.nanmean().item())
