"""Prints the seconds taken by five thin-plate warps of 65,536 points, and a gradient that keeps its graph."""

import time

import paddle

WARPS, POINTS, ANCHORS = 5, 65536, 25
times = []
for _ in range(3):
    points = paddle.full([1, POINTS, 2], 2.0)
    points.stop_gradient = False
    start = time.perf_counter()
    linear = paddle.ones([WARPS, 1, 2, 2]).tile([1, POINTS, 1, 1])
    moved = paddle.matmul(linear, points.unsqueeze(-1).tile([WARPS, 1, 1, 1])).squeeze(-1) + 1
    radius = (points.unsqueeze(2) - paddle.full([1, 1, ANCHORS, 2], 3.0)).abs().sum(-1)
    bend = (radius**2 * paddle.log(radius + 1e-6) * paddle.full([WARPS, 1, ANCHORS], 4.0)).sum(2, keepdim=True)
    paddle.grad((moved + bend)[:, :, 0].sum(), points, create_graph=True)
    times.append(time.perf_counter() - start)
print(min(times))
