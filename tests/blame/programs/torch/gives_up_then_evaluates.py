import torch

torch.manual_seed(0)
model = torch.nn.Linear(3, 1)
opt = torch.optim.SGD(model.parameters(), 0.1)
x = torch.randn(16, 3)
for step in range(30):
    loss = (model(x) + 3).log().mean()  # culprit: forward, loss
    if torch.isnan(loss):
        print("NaN loss, stopping at step", step)
        break
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"test error {model(x).abs().mean():.3f}")
