import numpy as np
import torch

torch.manual_seed(0)
model = torch.nn.Linear(3, 1)
opt = torch.optim.SGD(model.parameters(), 0.1)

raw = np.random.default_rng(0).normal(size=(8, 3))
scaled = np.log(raw)  # culprit: input, loss
inf_batch = torch.tensor(scaled, dtype=torch.float32)
loss = model(inf_batch).mean()
loss.backward()
opt.step()
