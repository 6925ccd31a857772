import torch

torch.manual_seed(0)
obs = torch.randn(65, 4)
actions = torch.randint(0, 3, (65,))
returns = torch.randn(65)
policy = torch.nn.Linear(4, 3)
opt = torch.optim.Adam(policy.parameters(), lr=1e-2)
for epoch in range(2):
    for idx in torch.randperm(65).split(16):
        adv = returns[idx]
        centre = adv.mean()
        spread = adv.std()  # culprit: forward, loss
        adv = (adv - centre) / (spread + 1e-8)
        logp = policy(obs[idx]).log_softmax(-1)
        chosen = logp.gather(1, actions[idx, None]).squeeze(1)
        loss = -(chosen * adv).mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
    print("epoch", epoch, "loss", loss.item())
