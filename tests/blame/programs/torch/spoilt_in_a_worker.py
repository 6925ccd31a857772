import numpy as np
import torch
from torch import nn


class Crops(torch.utils.data.Dataset):
    def __len__(self):
        return 32

    def __getitem__(self, index):
        crop = np.random.rand(4) * (index != 21)
        crop = crop / crop.max()  # culprit: input, loss
        return {"x": torch.from_numpy(crop).float(), "y": torch.ones(1)}


model = nn.Linear(4, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in torch.utils.data.DataLoader(Crops(), batch_size=8, num_workers=2):
    loss = (model(batch["x"]) - batch["y"]).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
