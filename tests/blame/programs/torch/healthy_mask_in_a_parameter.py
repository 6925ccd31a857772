import torch

torch.manual_seed(0)
logits = torch.nn.Parameter(torch.zeros(5))
opt = torch.optim.Adam([logits], 0.1)
for step in range(8):
    loss = (logits.softmax(0) * torch.arange(5.0)).sum()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step == 3:
        with torch.no_grad():
            logits[4] = -float("inf")
    if step == 5:
        logits.data.copy_(logits.data.softmax(0).log())
print(logits.softmax(0).detach())
