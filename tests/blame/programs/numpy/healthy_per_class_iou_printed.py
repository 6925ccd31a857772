import numpy as np


def evaluate(pred, truth, n):
    hist = np.bincount(n * truth + pred, minlength=n * n).reshape(n, n)
    with np.errstate(invalid="ignore"):
        return np.diag(hist) / (hist.sum(0) + hist.sum(1) - np.diag(hist))


rng = np.random.default_rng(0)
iou = evaluate(rng.integers(0, 4, 500), rng.integers(0, 4, 500), 5)
for k, v in enumerate(iou):
    print(f"class {k}: {v:.3f}")
print(f"mIoU {np.nanmean(iou):.3f}")
