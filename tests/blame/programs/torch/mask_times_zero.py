import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 6)
opt = torch.optim.Adam(model.parameters())
legal = torch.tensor([True, True, False, True, False, True])
for _ in range(3):
    logits = model(torch.randn(8, 4)).masked_fill(~legal, -torch.inf)
    log_p = logits.log_softmax(-1)
    p = log_p.exp()
    terms = p * log_p  # culprit: forward, loss
    loss = terms.sum(-1).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
