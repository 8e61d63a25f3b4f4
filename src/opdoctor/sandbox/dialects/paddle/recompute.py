"""`recompute`. Its gradients are those of the plain call, so only the ways in which it differs are imitated."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opdoctor.sandbox.dialects.common.handle import handles_in
from opdoctor.sandbox.dialects.paddle.core import dialect, export
from opdoctor.sandbox.engine.state import state

_untracked = dialect.call_as("recompute", lambda result: result.detach())


@export(
    "paddle.distributed.fleet.utils.recompute",
    "paddle.distributed.fleet.recompute.recompute",
)
def recompute(
    function: Callable[..., Any], *args: Any, use_reentrant: bool = True, preserve_rng_state: bool = True, **kwargs: Any
) -> Any:
    """The reentrant kind is a PyLayer: unless an argument needs a gradient, the function's weights get none either."""
    result = function(*args, **kwargs)
    arguments = handles_in([args, kwargs])
    if not (use_reentrant and state.grad_enabled) or any(each._tensor.requires_grad for each in arguments):
        return result
    if isinstance(result, (list, tuple)):
        return type(result)(_untracked(each) if handles_in(each) else each for each in result)
    return _untracked(result)


@export("paddle.incubate.distributed.fleet.recompute_sequential")
def recompute_sequential(ctx: dict[str, Any], functions: Any, *args: Any, **kwargs: Any) -> Any:
    """The last segment is run plainly."""
    layers = list(functions)
    size = len(layers) // ctx.get("segments", 1)
    recomputed = size * (ctx.get("segments", 1) - 1)

    def run(segment: list[Any], value: Any) -> Any:
        for layer in segment:
            value = layer(value)
        return value

    (value,) = args
    for start in range(0, recomputed, size):
        value = recompute(run, layers[start : start + size], value, **kwargs)
    return run(layers[recomputed:], value)
