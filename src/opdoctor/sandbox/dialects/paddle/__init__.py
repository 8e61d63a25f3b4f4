"""`import paddle`, for 1.x's `fluid` and for 2.x and later."""

# ruff: noqa: F401
from opdoctor.sandbox.dialects.paddle import (
    autograd,
    conversion,
    creation,
    elementwise,
    indexing,
    manipulation,
    printing,
    products,
    pylayer,
    reductions,
    tensor,
)
from opdoctor.sandbox.dialects.paddle.core import dialect

__all__ = ["dialect"]
