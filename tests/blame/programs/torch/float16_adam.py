import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(50, 8), nn.Flatten(), nn.Linear(32, 3)).half()
opt = torch.optim.Adam(model.parameters(), lr=1e-3)
for step in range(4):
    tokens = torch.randint(0, 50, (8, 4))
    logits = model(tokens)
    loss = nn.functional.cross_entropy(logits.float(), tokens[:, 0] % 3)
    opt.zero_grad()
    loss.backward()
    opt.step()  # culprit: optimizer, parameter
    print("step", step, "loss", loss.item())
