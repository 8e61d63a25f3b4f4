"""Calls whose meaning, result type or acceptance has changed between versions."""

# mypy: allow-subclassing-any
from __future__ import annotations

from typing import Any

import mindspore as ms
from mindspore import nn, ops

from ...behaviours import behaviour, dtype_name, plain, register
from .eager import gradients, start, tensor


def square() -> Any:
    return tensor([[1, 2], [3, 4]])


def started(probe: Any) -> Any:
    start()
    return probe()


ONE_LINERS: dict[str, Any] = {
    "tensor_of_tensors": lambda: ms.Tensor([tensor(1), tensor(2)]),
    "item_of_scalar": lambda: tensor(1).item(),
    "item_type": lambda: "float" if isinstance(tensor([1]).item(), float) else "Tensor",
    "format_with_spec": lambda: f"{tensor(1):.1f}",
    "list_operand": lambda: tensor([1, 2]) * [1.0, 2.0],
    "concat_of_mixed_types": lambda: ops.concat((tensor([1]), tensor([1], "int64"))),
    "squeeze_of_longer_axis": lambda: square().squeeze(0),
    "sum_method_takes_keepdim_second": lambda: square().sum(0, True),
    "max_method_takes_dim": lambda: square().max(dim=0),
    "max_method_tie_gradient": lambda: gradients(lambda x: x.max(axis=0))(tensor([1, 1]))[0],
    "repeat_method": lambda: "tiles" if plain(tensor([1, 2]).repeat(2)) == [1, 2, 1, 2] else "interleaves",
    "transpose_method_of_two_axes": lambda: "swaps" if plain(square().transpose(0, 1))[0] == [1, 3] else "permutes",
    "sens_of_another_shape": lambda: ops.GradOperation(sens_param=True)(ops.exp)(tensor([0]), tensor(1)),
    "cell_without_construct": lambda: nn.Cell()(tensor([1])),
    "cell_brackets": lambda: repr(nn.Tanh())[len("Tanh") :],
    "dense_default_bias": lambda: "uniform" if nn.Dense(2, 2).bias.asnumpy().any() else "zeros",
}
for key, one_liner in ONE_LINERS.items():
    register(key, started, one_liner)


@behaviour
def index_dtypes() -> Any:
    start()
    x = square()
    results = {
        "argmax": ops.argmax(x, 0),
        "argmin": ops.argmin(x, 0),
        "max": ops.max(x, 0)[1],
        "sort": ops.sort(x)[1],
        "topk": ops.topk(x, 1)[1],
        "sum_of_int32": tensor([1], "int32").sum(),
    }
    return {name: dtype_name(result) for name, result in results.items()}


class Tripling(nn.Cell):
    def construct(self, x: Any) -> Any:
        return x * 3


@behaviour
def hook_subject() -> str:
    start()
    cell, subjects = Tripling(), []
    cell.register_forward_hook(lambda subject, inputs, output: subjects.append(subject))
    cell(tensor([1]))
    return "cell" if subjects[0] is cell else "name"


@behaviour
def backward_hook_first_gradient() -> str:
    start()
    cell, seen = Tripling(), []
    cell.register_backward_hook(lambda subject, first, second: seen.append(plain(first)))
    gradients(cell)(tensor([1]))
    return "output" if seen[0] == [[1]] else "input"
