import io

import numpy as np
import pandas as pd

frame = pd.read_csv(io.StringIO("a,b,y\n1,2,3\n2,,5\n,1,4\n4,3,\n5,5,9\n6,1,7\n"))
print(frame.describe())
frame = frame.dropna(subset=["y"])
x = frame[["a", "b"]].to_numpy()
x = np.where(np.isnan(x), np.nanmedian(x, 0), x)
w = np.zeros(2)
for _ in range(50):
    w -= 0.01 * x.T @ (x @ w - frame["y"].values) / len(x)
print(w)
print(frame)
