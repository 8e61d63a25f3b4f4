"""Faulty programs without a custom backward."""

from tests.worker.fixes.building import program


def _script(runtime, statements, mend):
    return program(
        runtime, "\n".join(["x = leaf(3)", *statements.split("; "), "print('dx =', x.grad.tolist())\n"]), mend
    )


GRAPHS = {
    "update of a leaf": _script("torch", "(x * x).sum().backward(); x -= 0.1 * x.grad", "with torch.no_grad():"),
    "a leaf scaled in place": _script("paddle", "y = x; y.scale_(2.0); (y * y).sum().backward()", "y = y.scale(2.0)"),
    "an in-place layer": _script(
        "torch", "act = torch.nn.ReLU(inplace=True); act(x.sigmoid()).sum().backward()", "inplace=False"
    ),
    "items gathered into a tensor": _script(
        "torch",
        "parts = [(x * k).sum() for k in (1, 2)]; loss = torch.tensor(parts).sum(); loss.backward()",
        "torch.stack(parts)",
    ),
    "a round trip through numpy": _script(
        "paddle",
        "w = leaf(3); a = (x * 2).numpy(); b = np.tanh(a); (paddle.to_tensor(b) * w).sum().backward()",
        "paddle.tanh(a)",
    ),
    "under no_grad": _script("torch", "with torch.no_grad():;     y = x * x; y.sum().backward()", "\ny = x * x"),
    "a flag left off": program(
        "paddle",
        """
        x = paddle.to_tensor([1.0, 2.0])
        (x * leaf(2)).sum().backward()
        print("dx =", x.grad.tolist())
        """,
        "stop_gradient=False)\n(x",
    ),
    "not a leaf": _script("torch", "x = x * 2; (x * x).sum().backward()", "x.retain_grad()"),
    "no create_graph": _script(
        "torch", "(d,) = torch.autograd.grad((x ** 3).sum(), x); d.sum().backward()", "create_graph=True"
    ),
    "two passes": _script("paddle", "y = x.exp(); y.sum().backward(); (y * y).sum().backward()", "retain_graph=True"),
    "state carried through a loop": _script(
        "torch",
        "h = torch.ones(3); for _ in range(3):;     h = (h * x).tanh();     h.sum().backward()",
        "h = h.detach()",
    ),
    "logarithm of a softmax": _script(
        "torch", "torch.log(torch.softmax(x * 900, dim=0))[0].backward()", "torch.log_softmax(x * 900, dim=0)"
    ),
    "softplus by hand": _script("paddle", "paddle.log(1 + paddle.exp(x * 200)).sum().backward()", "softplus(x * 200)"),
    "softmax by hand": _script(
        "torch", "e = (x * 200).exp(); (e / e.sum())[0].backward()", "- (x * 200).max().detach()"
    ),
    "a length of zero": _script("torch", "d = x - x.detach(); (d / d.norm()).sum().backward()", "1e-12"),
}


def _second_order(runtime, expression, mend):
    taking = f"(d,) = paddle.grad(({expression} ** 2).sum(), x, create_graph=True); (d * d).sum().backward()"
    return _script(runtime, taking, mend)


def _kernel(body, mend):
    lines = ["@ops.kernel", "def rows(a):", *(f"    {each}" for each in body.split("; ")), "    return out", ""]
    lines.append("print('y =', ops.Custom(rows)(leaf(2, 3)).asnumpy().tolist())\n")
    return program("mindspore-2.0.0", "\n".join(lines), mend)


_EACH_ROW = "for i in range(a.shape[0]):;     for j in range(a.shape[{}]):;         "
ENVIRONMENTS = {
    "gradient of log_softmax": _second_order("paddle-2.6.2", "paddle.nn.functional.log_softmax(x)", "composite_exp"),
    "gradient of a layer": _second_order("paddle-3.3.1", "paddle.nn.Mish()(x)", "composite_mish"),
    "gradient of two ops": _second_order("paddle-3.3.1", "paddle.log1p(x.cosh())", "composite_cosh(x)"),
    "gradient of a softmax": program(
        "mindspore-2.10.0",
        """
        slope = ms.grad(lambda x: (ops.softmax(x) ** 2).sum())
        print("ddx =", ms.grad(lambda x: (slope(x) ** 2).sum())(leaf(3)).asnumpy().tolist())
        """,
        "composite_softmax(x)",
    ),
    "static mode": _script("paddle", "paddle.enable_static(); x = leaf(3); (x * x).sum().backward()", "disable_static"),
    "a sum that starts from nothing": _kernel(
        "out = output_tensor(a.shape, a.dtype); " + _EACH_ROW.format(1) + "out[i, j] = out[i, j] + a[i, j]",
        "out[i, j] = 0.0",
    ),
    "a while in a kernel": _kernel(
        "out = output_tensor(a.shape, a.dtype); " + _EACH_ROW.format(1) + "out[i, j] = sqrt(a[i, j]); "
        "        while out[i, j] < 5.0:;             out[i, j] = out[i, j] * 2.0",
        'func_type="pyfunc"',
    ),
    "the wrong axis's length": _kernel(
        "out = output_tensor(a.shape, a.dtype); for i in range(a.shape[1]):;     for j in range(a.shape[1]):; "
        "        out[i, j] = a[i, j] * 2.0",
        "for i in range(a.shape[0])",
    ),
}
