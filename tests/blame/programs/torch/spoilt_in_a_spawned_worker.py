import torch
from torch import nn


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        for count in (3, 2, 1, 0):
            yield torch.full((4,), count).log()  # culprit: input, loss


if __name__ == "__main__":
    model = nn.Linear(4, 1)
    opt = torch.optim.SGD(model.parameters(), lr=0.1)
    loader = torch.utils.data.DataLoader(Stream(), num_workers=1, multiprocessing_context="spawn")
    for x in loader:
        model(x).square().mean().backward()
        opt.step()
