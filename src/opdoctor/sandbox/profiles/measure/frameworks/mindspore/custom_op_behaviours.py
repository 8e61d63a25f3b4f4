"""The protocols of `Cell.bprop` and `ops.Custom`. A key that ends in `_in_graph_mode` is its namesake in that mode."""

# mypy: allow-subclassing-any
from __future__ import annotations

import inspect
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import nn, ops

from ...behaviours import behaviour, dtype_name, register
from .eager import gradients, start, tensor


class Doubling(nn.Cell):
    def construct(self, x: Any) -> Any:
        return x * 2


class ReturnsBareTensor(Doubling):
    def bprop(self, x: Any, out: Any, dout: Any) -> Any:
        return dout * 5


class ReturnsList(Doubling):
    def bprop(self, x: Any, out: Any, dout: Any) -> Any:
        return [dout * 5]


class ReturnsSurplus(Doubling):
    def bprop(self, x: Any, out: Any, dout: Any) -> Any:
        return dout * 5, dout


class ReturnsNone(Doubling):
    def bprop(self, x: Any, out: Any, dout: Any) -> Any:
        return (None,)


class ReturnsUnreduced(Doubling):
    def bprop(self, x: Any, out: Any, dout: Any) -> Any:
        return (ops.broadcast_to(dout, (3, 2)),)


class ReturnsHalf(Doubling):
    def bprop(self, x: Any, out: Any, dout: Any) -> Any:
        return (dout.astype(ms.float16),)


class LacksArgument(Doubling):
    def bprop(self, x: Any, dout: Any) -> Any:
        return (dout * 5,)


class UsesNumpy(Doubling):
    def bprop(self, x: Any, out: Any, dout: Any) -> Any:
        return (ms.Tensor(np.square(x.asnumpy())) * dout,)


class NamedBackward(Doubling):
    def backward(self, x: Any, out: Any, dout: Any) -> Any:
        return (dout * 5,)


class ReturnsTooFew(nn.Cell):
    def construct(self, x: Any, y: Any) -> Any:
        return x + y

    def bprop(self, x: Any, y: Any, out: Any, dout: Any) -> Any:
        return (dout * 5,)


class OwnsParameter(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.weight = ms.Parameter(tensor([3, 3]), name="weight")

    def construct(self, x: Any) -> Any:
        return x * self.weight

    def bprop(self, x: Any, out: Any, dout: Any) -> Any:
        return (dout * self.weight,)


class Exp(nn.Cell):
    def construct(self, x: Any) -> Any:
        return ops.exp(x)

    def bprop(self, x: Any, out: Any, dout: Any) -> Any:
        return (dout * out,)


class StopsGradient(Exp):
    def bprop(self, x: Any, out: Any, dout: Any) -> Any:
        return (dout * ops.stop_gradient(x * 3) * x,)


class Derivative(nn.Cell):
    def __init__(self, cell: Any) -> None:
        super().__init__()
        self.cell = cell
        self.gradient = ops.GradOperation()

    def construct(self, *inputs: Any) -> Any:
        return self.gradient(self.cell)(*inputs)


def gradient(mode: str, cell: type, inputs: int = 1) -> Any:
    start(mode)
    return Derivative(cell())(*[tensor([1, 2]) for _ in range(inputs)])


def second_gradient_at_zero(mode: str, cell: type) -> Any:
    start(mode)
    return Derivative(Derivative(cell()))(tensor([0]))


def own_parameter_gradient(mode: str) -> Any:
    start(mode)
    cell = OwnsParameter()
    return ops.GradOperation(get_by_list=True)(cell, ms.ParameterTuple(cell.trainable_params()))(tensor([1, 2]))[0]


IN_BOTH_MODES: dict[str, Any] = {
    "backward_returns_bare_tensor": lambda mode: gradient(mode, ReturnsBareTensor),
    "backward_returns_list": lambda mode: gradient(mode, ReturnsList),
    "backward_returns_surplus_tensor": lambda mode: gradient(mode, ReturnsSurplus),
    "backward_returns_too_few": lambda mode: gradient(mode, ReturnsTooFew, inputs=2),
    "none_gradient_for_leaf": lambda mode: gradient(mode, ReturnsNone),
    "unreduced_broadcast_gradient": lambda mode: list(gradient(mode, ReturnsUnreduced).shape),
    "wrong_dtype_gradient_on_leaf": lambda mode: dtype_name(gradient(mode, ReturnsHalf)),
    "bprop_lacks_argument": lambda mode: gradient(mode, LacksArgument),
    "numpy_in_bprop": lambda mode: gradient(mode, UsesNumpy),
    "method_named_backward": lambda mode: gradient(mode, NamedBackward),
    "bprop_own_parameter_gradient": own_parameter_gradient,
    "second_order_through_out": lambda mode: second_gradient_at_zero(mode, Exp),
    "second_order_with_stop_gradient": lambda mode: second_gradient_at_zero(mode, StopsGradient),
}
for key, probe in IN_BOTH_MODES.items():
    register(key, probe, "pynative")
    register(f"{key}_in_graph_mode", probe, "graph")


def pyfunc(function: Any) -> Any:
    start()
    return ops.Custom(function, lambda shape: shape, lambda dtype: dtype, "pyfunc")


def doubling_kernel(a):  # type: ignore[no-untyped-def]
    c = output_tensor(a.shape, a.dtype)  # type: ignore[name-defined]  # noqa: F821
    for i in range(a.shape[0]):
        c[i] = a[i] + a[i]
    return c


@behaviour
def bprop_internal_params_gradient() -> Any:
    class DeclaresParameter(OwnsParameter):
        def bprop(self, x: Any, out: Any, dout: Any) -> Any:
            return (dout * self.weight,), {self.weight: dout * x}

    start()
    cell = DeclaresParameter()
    cell.internal_params = [cell.weight]
    return ms.grad(cell, None, cell.trainable_params())(tensor([1, 2]))[0]


@behaviour
def custom_default_func_type() -> Any:
    return inspect.signature(ops.Custom.__init__).parameters["func_type"].default


@behaviour
def pyfunc_without_bprop() -> Any:
    double = pyfunc(lambda x: x * 2)
    return gradients(lambda x: double(x))(tensor([1, 2]))[0]


@behaviour
def pyfunc_returns_too_much() -> Any:
    return pyfunc(lambda x: np.tile(x, 2))(tensor([1, 2]))


@behaviour
def pyfunc_wrong_dtype() -> str:
    result = pyfunc(lambda x: x.astype("int32"))(tensor([1, 2])).asnumpy()
    return "converted" if result[0] == 1 else "reinterpreted"


@behaviour
def kernel_without_shape() -> Any:
    start()
    return ops.Custom(ops.kernel(doubling_kernel))(tensor([1, 2]))


@behaviour
def kernel_with_shape() -> Any:
    start()
    return ops.Custom(ops.kernel(doubling_kernel), lambda shape: shape, lambda dtype: dtype)(tensor([1, 2]))


@behaviour
def kernel_as_hybrid() -> Any:
    start()
    return ops.Custom(ops.kernel(doubling_kernel), func_type="hybrid")(tensor([1, 2]))


@behaviour
def hybrid_without_bprop() -> Any:
    start()
    double = ops.Custom(ops.kernel(doubling_kernel), func_type="hybrid")
    return gradients(lambda x: double(x))(tensor([1, 2]))[0]
