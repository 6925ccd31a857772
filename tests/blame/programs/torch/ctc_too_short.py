import torch
import torch.nn.functional as F

torch.manual_seed(0)
best = torch.tensor(float("inf"))
model = torch.nn.Linear(16, 7)
opt = torch.optim.Adam(model.parameters(), lr=1e-2)
frames = torch.randint(12, 21, (40, 4))
frames[32, 1] = 3
for step, lens in enumerate(frames):
    x = torch.randn(20, 4, 8)
    target = torch.randint(1, 7, (4, 5))
    pad = torch.arange(20)[:, None] >= lens
    context = x.masked_fill(pad[..., None], -torch.inf).amax(0)
    logp = model(torch.cat([x, context.expand_as(x)], -1)).log_softmax(-1)
    loss = F.ctc_loss(logp, target, lens, torch.full((4,), 5))  # culprit: forward, loss
    opt.zero_grad()
    loss.backward()
    opt.step()
    best = torch.minimum(best, loss.detach())
    if step % 10 == 9:
        print("step", step, "loss", loss.item())
