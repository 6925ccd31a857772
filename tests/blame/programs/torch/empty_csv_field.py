import io

import numpy as np
import torch

torch.manual_seed(0)
rng = np.random.default_rng(0)
rows = [[f"{v:.3f}" for v in rng.normal(size=5)] for _ in range(64)]
rows[41][2] = ""
text = "\n".join(",".join(r) for r in rows)
fields = np.genfromtxt(io.StringIO(text), delimiter=",", dtype="f4")  # culprit: input, loss
table = torch.from_numpy(fields)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(8):
    batch = table[8 * step : 8 * step + 8]
    pred = model(batch[:, :4])
    loss = torch.nn.functional.mse_loss(pred, batch[:, 4:])
    opt.zero_grad()
    loss.backward()
    opt.step()
    print("step", step, "loss", loss.item())
