import pytest

SETUP = """
import numpy as np
import torch

x = torch.tensor([0.0, 4.0, 100.0], requires_grad=True)
"""
FIRST_LINE = 5

ORIGINS = {
    "log of zero": ("log", "forward", 0, ["h = x.log()", "(h * x).sum().backward()"]),
    "overflow": ("exp", "forward", 1, ["h = x + 1", "e = h.exp()", "(e / e.sum()).sum().backward()"]),
    "derivative only": ("sqrt", "backward", 0, ["h = x.sqrt()", "h.sum().backward()"]),
    "row masked whole": (
        "softmax",
        "forward",
        1,
        ["h = x.masked_fill(x >= 0, float('-inf'))", "p = h.softmax(0)", "p[0].backward()"],
    ),
    "missing labels": (
        "tensor",
        "given",
        0,
        ["y = torch.tensor([1.0, np.nan, 2.0])", "torch.where(y.isnan(), 0.0, (x - y) ** 2).sum().backward()"],
    ),
    "an earlier one that went nowhere": ("div", "forward", 1, ["unused = x.log()", "h = 1 / x", "h.sum().backward()"]),
}
HARMLESS = {
    "mask of -inf": ["x.masked_fill(x > 50, float('-inf')).softmax(0)[0].backward()"],
    "never used": ["ratio = (x / x).detach()", "x.sum().backward()"],
    "dropped before the loss": ["(torch.nan_to_num(x.detach().log(), neginf=0.0) * x).sum().backward()"],
}


@pytest.mark.parametrize(("op", "stage", "offset", "lines"), ORIGINS.values(), ids=ORIGINS)
def test_names_the_first_op(check, op, stage, offset, lines):
    (diagnosis,) = check(SETUP + "\n".join(lines)).diagnoses

    assert (diagnosis.code, diagnosis.line) == ("non-finite", FIRST_LINE + offset)
    assert (diagnosis.evidence["op"], diagnosis.evidence["stage"]) == (op, stage)


@pytest.mark.parametrize("lines", HARMLESS.values(), ids=HARMLESS)
def test_one_that_reaches_no_result_is_no_error(check, lines):
    assert check(SETUP + "\n".join(lines)).diagnoses == []
