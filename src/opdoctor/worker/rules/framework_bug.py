"""Correct code that the stated version of the framework gets wrong."""

from collections.abc import Iterator
from typing import Literal

from opdoctor.sandbox.profiles import store
from opdoctor.sandbox.profiles.store import Profile
from opdoctor.worker.contract import Environment, Severity
from opdoctor.worker.facts import Fact, Facts, Line, Name
from opdoctor.worker.findings import Finding
from opdoctor.worker.ruling.basis import caveat, evidence_of
from opdoctor.worker.ruling.causes import framework_name
from opdoctor.worker.ruling.rule import Example, rule
from opdoctor.worker.wording import Message

EFFECTS = {
    "crash": Message("crashes", "会崩溃"),
    "error": Message("raises an error", "会报错"),
    "wrong-result": Message("silently gives a wrong result", "会悄悄给出错误的结果"),
}
KNOWN = Message(
    "This use of `{op}` is correct, but {framework} {effect} on {situation}.",
    "这里对 `{op}` 的用法是正确的，但 {framework} 在{situation}时{effect}。",
)
SITUATIONS = {
    "grad_with_non_differentiable_output": Message(
        "`paddle.grad` through a PyLayer that has a non-differentiable output",
        "用 `paddle.grad` 经过带有不可导输出的 PyLayer ",
    ),
    "list_input_gradients": Message("a list of tensors as a PyLayer's input", "以张量列表作为 PyLayer 的输入"),
    "second_order_through_out": Message("a second order through a bprop's `out`", "经过 bprop 的 `out` 求二阶梯度"),
    "second_order_with_stop_gradient": Message(
        "a second order through a bprop that uses `stop_gradient`", "对使用了 `stop_gradient` 的 bprop 求二阶梯度"
    ),
}
THIS = Message("it", "这样使用")
FIXED_IN = Message(
    "Version {version} was measured to behave differently; try it.", "实测 {version} 的行为不同，可以尝试该版本。"
)
NO_FIX_KNOWN = Message(
    "No later measured version differs; write it another way.", "之后的实测版本也是如此；请换一种写法。"
)


class KnownBug(Fact):
    kind = "framework-bug"
    behaviour: Name
    op: Name | None = None
    effect: Literal["crash", "error", "wrong-result"]
    line: Line | None = None


def _first_version_without(profile: Profile, behaviour: str) -> str | None:
    versions = store.versions(profile.framework)
    later = versions[versions.index(profile.version) + 1 :] if profile.version in versions else []
    ours = profile.behaviour(behaviour)
    return next((each for each in later if store.resolve(profile.framework, each).behaviour(behaviour) != ours), None)


@rule(
    "framework-bug",
    Severity.ERROR,
    title=Message("A bug of the framework", "框架自身的缺陷"),
    explanation=Message(
        "The code is correct, and the real framework crashes on it or gives a wrong result. This is known from "
        "measuring that version, or was seen in a run on it.",
        "代码是正确的，但真实框架会因此崩溃或给出错误的结果。这来自对该版本的实测，或来自在它上面的一次真实运行。",
    ),
    example=Example(
        """
        import paddle

        class DoubleAndSign(paddle.autograd.PyLayer):
            @staticmethod
            def forward(ctx, x):
                positive = (x > 0).astype("int64")
                ctx.mark_non_differentiable(positive)
                return 2 * x, positive

            @staticmethod
            def backward(ctx, dy, unused):
                return 2 * dy

        x = paddle.to_tensor([0.5, -1.0], stop_gradient=False)
        y, positive = DoubleAndSign.apply(x)
        paddle.grad(y.sum(), x)
        """,
        {"paddle.grad(y.sum(), x)": "y.sum().backward()"},
        Environment(framework="paddle", version="2.6.2"),
    ),
)
def check(facts: Facts) -> Iterator[Finding]:
    if facts.profile is None:
        return
    for bug in facts.of(KnownBug):
        basis = facts.profile.basis("behaviours", bug.behaviour)
        version = _first_version_without(facts.profile, bug.behaviour)
        situation = SITUATIONS.get(bug.behaviour, THIS)
        message = KNOWN(op=bug.op, framework=framework_name(facts), effect=EFFECTS[bug.effect], situation=situation)
        yield Finding(
            "framework-bug",
            Severity.ERROR,
            message + caveat(basis, facts.profile),
            line=bug.line,
            advice=FIXED_IN(version=version) if version else NO_FIX_KNOWN,
            op=bug.op,
            evidence={"behaviour": bug.behaviour, "effect": bug.effect, **evidence_of(basis)},
        )
