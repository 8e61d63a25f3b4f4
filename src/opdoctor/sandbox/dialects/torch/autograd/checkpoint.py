"""`torch.utils.checkpoint`. The gradients are those of the plain call, so nothing is dropped and recomputed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from opdoctor.sandbox.dialects.torch.base import export
from opdoctor.sandbox.dialects.torch.tensor.handle import TorchTensor
from opdoctor.sandbox.engine.state import state


@export("torch.utils.checkpoint.checkpoint")
def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    if use_reentrant is False:
        return function(*args, **kwargs)
    if kwargs:
        raise ValueError("Unexpected keyword arguments: " + ",".join(kwargs))
    # The reentrant kind is a custom function: without an input that needs a gradient, its backward never runs.
    tracked = any(isinstance(each, TorchTensor) and each.requires_grad for each in args)
    with state.changed(grad_enabled=state.grad_enabled and tracked):
        return function(*args)


def _in_turn(functions: list[Any], value: Any) -> Any:
    for each in functions:
        value = each(value)
    return value


@export("torch.utils.checkpoint.checkpoint_sequential")
def checkpoint_sequential(
    functions: Iterable[Any], segments: int, input: Any, use_reentrant: Any = None, **kwargs: Any
) -> Any:
    listed = list(functions)
    size = len(listed) // segments
    for start in range(0, size * (segments - 1), size):
        input = checkpoint(
            functools.partial(_in_turn, listed[start : start + size]), input, use_reentrant=use_reentrant, **kwargs
        )
    return _in_turn(listed[size * (segments - 1) :], input)


@export("torch.utils.checkpoint.detach_variable")
def detach_variable(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(
        each.detach().requires_grad_(each.requires_grad) if isinstance(each, TorchTensor) else each for each in inputs
    )
