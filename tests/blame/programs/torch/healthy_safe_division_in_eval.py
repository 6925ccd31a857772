import torch

torch.manual_seed(0)
labels = torch.tensor([0, 0, 1, 3])
features = torch.randn(4, 6)
sums = torch.zeros(5, 6).index_add_(0, labels, features)
counts = torch.bincount(labels, minlength=5)[:, None]
prototypes = torch.where(counts > 0, sums / counts, 0.0)
distances = torch.cdist(features, features).fill_diagonal_(torch.inf)
print(prototypes.norm(), distances.argmin(1))
