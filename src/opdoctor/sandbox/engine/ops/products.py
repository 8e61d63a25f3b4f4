"""Matrix products."""

from __future__ import annotations

from opdoctor.sandbox.engine.arrays import Array, ArrayModule
from opdoctor.sandbox.engine.dtypes import common
from opdoctor.sandbox.engine.errors import ShapeError
from opdoctor.sandbox.engine.ops.creation import cast
from opdoctor.sandbox.engine.ops.shapes import reshape, swap_axes
from opdoctor.sandbox.engine.primitive import primitive
from opdoctor.sandbox.engine.state import state
from opdoctor.sandbox.engine.tensor import Tensor

__all__ = ["matmul", "matmul_array"]

# BLAS does about this many multiply-adds in the time that a simple op takes for one element.
_MULTIPLY_ADDS_PER_UNIT = 16


def matmul_array(xp: ArrayModule, a: Array, b: Array) -> Array:
    product = xp.matmul(a, b)
    state.work += product.size * a.shape[-1] // _MULTIPLY_ADDS_PER_UNIT
    return product


_matmul = primitive(
    "matmul",
    matmul_array,
    a=lambda g, b: matmul(g, swap_axes(b)),
    b=lambda g, a: matmul(swap_axes(a), g),
)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """NumPy's rules for vectors and batches. Mixed types are promoted; frameworks that refuse them check first."""
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ShapeError(f"shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    dtype = common(a.dtype, b.dtype)
    left, right = cast(a, dtype), cast(b, dtype)
    out = _matmul(
        reshape(left, (1, a.size)) if a.ndim == 1 else left, reshape(right, (b.size, 1)) if b.ndim == 1 else right
    )
    if a.ndim > 1 and b.ndim > 1:
        return out
    rows, columns = out.shape[-2:-1] if a.ndim > 1 else (), out.shape[-1:] if b.ndim > 1 else ()
    return reshape(out, out.shape[:-2] + rows + columns)
