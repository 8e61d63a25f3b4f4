"""Prints the seconds that one small op takes, forward and backward."""

import time

import torch

STEPS = 1000
x, weight = torch.ones(4, requires_grad=True), torch.full((4,), 0.5, requires_grad=True)
times = []
for _ in range(3):
    start, y = time.perf_counter(), x
    for _ in range(STEPS):
        y = torch.tanh(y * weight + 0.1)
    y.sum().backward()
    times.append((time.perf_counter() - start) / (3 * STEPS))
print(min(times))
