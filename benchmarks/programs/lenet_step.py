"""Prints the seconds that one training step of LeNet takes at batch 64."""

import time

import paddle
from paddle import nn

STEPS = 10
features = [nn.Conv2D(1, 6, 5), nn.ReLU(), nn.MaxPool2D(2, 2), nn.Conv2D(6, 16, 5), nn.ReLU(), nn.MaxPool2D(2, 2)]
head = [nn.Flatten(), nn.Linear(256, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)]
net = nn.Sequential(*features, *head)
optimizer = paddle.optimizer.Adam(parameters=net.parameters())
images, labels = paddle.randn([64, 1, 28, 28]), paddle.randint(0, 10, [64])
times = []
for _ in range(STEPS):
    start = time.perf_counter()
    nn.functional.cross_entropy(net(images), labels).backward()
    optimizer.step()
    optimizer.clear_grad()
    times.append(time.perf_counter() - start)
print(min(times))
