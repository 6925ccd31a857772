import numpy as np

gain = np.linspace(0.1, 3, 8)
voltage = np.full(8, 0.5)
spikes = np.zeros(8, int)
for _ in range(40):
    drive = gain * voltage**2  # culprit: forward, state
    voltage = voltage + drive - voltage / 2
    spikes += voltage > 1
print("spikes", spikes.sum())
