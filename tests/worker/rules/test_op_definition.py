import pytest

PROGRAM = """
import {framework}

class Square({base}):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, dy):
        {load}
        return 2 * x * x / x * dy

Square.apply({framework}.{leaf}).sum().backward()
"""
FRAMEWORKS = {
    "torch": {"base": "torch.autograd.Function", "leaf": "ones(2, requires_grad=True)"},
    "paddle": {"base": "paddle.autograd.PyLayer", "leaf": "to_tensor([1.0, 2.0], stop_gradient=False)"},
}


@pytest.mark.parametrize(
    ("framework", "load"),
    [
        ("torch", "x = ctx.saved_tensors"),
        ("torch", "x, y = ctx.saved_tensors"),
        ("torch", "(x,) = ctx.saved_tensors()"),
        ("torch", "(x,) = ctx.saved_tensor()"),
        ("paddle", "x = ctx.saved_tensor()"),
        ("paddle", "x, y = ctx.saved_tensor()"),
        ("paddle", "(x,) = ctx.saved_tensor"),
    ],
)
def test_saved_tensors_loaded_wrongly(check, framework, load):
    report = check(PROGRAM.format(framework=framework, load=load, **FRAMEWORKS[framework]))

    assert [(each.code, each.line) for each in report.diagnoses] == [("op-definition", 11)]
