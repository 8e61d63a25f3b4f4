"""A softplus whose backward is wrong in one element."""

import torch

SIZE = 4096


class Softplus(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return torch.log1p(torch.exp(x))

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        result = grad / (1 + torch.exp(-x))
        result[SIZE * 2 // 3] *= 1.5
        return result


x = torch.linspace(-2, 2, SIZE, dtype=torch.float64, requires_grad=True)
Softplus.apply(x).sum().backward()
