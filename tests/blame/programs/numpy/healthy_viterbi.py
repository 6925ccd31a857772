import numpy as np

start = np.log([1.0, 0.0, 0.0])
moves = np.log([[0.7, 0.3, 0.0], [0.0, 0.6, 0.4], [0.0, 0.0, 1.0]])
emits = np.log([[0.9, 0.1], [0.2, 0.8], [0.5, 0.5]])
seen = [0, 0, 1, 1, 0, 1]
table, back = np.full((6, 3), -np.inf), np.zeros((6, 3), int)
table[0] = start + emits[:, seen[0]]
for t in range(1, 6):
    scores = table[t - 1][:, None] + moves
    back[t] = scores.argmax(0)
    table[t] = scores.max(0) + emits[:, seen[t]]
path = [int(table[-1].argmax())]
for t in range(5, 0, -1):
    path.append(int(back[t, path[-1]]))
print(path[::-1])
print(table)
