import torch
from torch import nn

torch.manual_seed(0)
data = torch.randn(256, 12) * 2
enc, dec = nn.Linear(12, 8), nn.Linear(4, 12)
opt = torch.optim.SGD([*enc.parameters(), *dec.parameters()], lr=0.2)
sched = torch.optim.lr_scheduler.LambdaLR(opt, lambda s: (s + 1) / 1000)
for step in range(400):
    x = data[torch.randint(0, 256, (32,))]
    mu, logvar = enc(x).chunk(2, -1)
    var = logvar.exp()  # culprit: forward, loss
    z = mu + (var + 1e-6).sqrt() * torch.randn_like(mu)
    recon = dec(z)
    fit = (recon - x).square().sum(-1).mean()
    kl = 0.5 * (mu.square() + var - logvar - 1).sum(-1).mean()
    loss = fit + kl
    opt.zero_grad()
    loss.backward()
    opt.step()
    sched.step()
    if step % 50 == 49:
        print("step", step, "loss", loss.item())
