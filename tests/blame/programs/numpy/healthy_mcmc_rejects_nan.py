import numpy as np


def log_post(theta, data):
    mu, sigma = theta
    return -len(data) * np.log(sigma) - 0.5 * np.sum((data - mu) ** 2) / sigma**2


rng = np.random.default_rng(0)
data = rng.normal(1, 0.3, 20)
np.seterr(all="ignore")
theta = np.array([0.0, 1.0])
lp = log_post(theta, data)
chain = []
for i in range(300):
    proposal = theta + rng.normal(size=2) * (0.4 if i < 299 else 0) - (i == 299) * 5
    lp_new = log_post(proposal, data)
    if np.log(rng.random()) < lp_new - lp:
        theta, lp = proposal, lp_new
    chain.append(theta)
print("posterior mean", np.mean(chain, 0))
