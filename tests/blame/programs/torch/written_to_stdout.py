import sys

import torch

score = torch.ones(0).mean()  # culprit: forward, result
sys.stdout.write(f"score {score.item()}\n")
torch.ones(2) + 1
