import torch
from torch import nn

torch.manual_seed(0)


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        ctx.save_for_backward(v)
        return (v > 0).float()

    @staticmethod
    def backward(ctx, grad):
        (v,) = ctx.saved_tensors
        e = torch.exp(-20 * v)  # culprit: backward, parameter
        bump = e / (1 + e) / (1 + e)
        return 20 * grad * bump


inp, out = nn.Linear(6, 12), nn.Linear(12, 2)
opt = torch.optim.Adam([*inp.parameters(), *out.parameters()], lr=1e-2)
x = torch.randn(32, 6)
y = (x[:, 0] > 0).long()
for step in range(5):
    current = inp(x)
    volts, rate = 0, 0
    for _ in range(6):
        volts = 0.9 * volts + current
        spikes = Spike.apply(volts - 1)
        rate = rate + spikes / 6
    loss = nn.functional.cross_entropy(out(rate), y) + 1e-3 * volts.square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    print("step", step, "loss", loss.item())
