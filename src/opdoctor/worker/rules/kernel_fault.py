"""A DSL or pyfunc kernel misuses memory, breaks the DSL's rules, or returns what it did not declare."""

from collections.abc import Iterator

from opdoctor.worker.contract import Environment, Severity
from opdoctor.worker.facts import Facts
from opdoctor.worker.findings import Finding
from opdoctor.worker.ruling.causes import Cause, explain
from opdoctor.worker.ruling.rule import Example, rule
from opdoctor.worker.wording import Message

CAUSES = {
    "kernel-out-of-bounds": Cause(
        Message(
            "The kernel `{kernel}` reaches `{tensor}` at {index}, outside its shape {shape}. Compiled, it would touch "
            "whatever lies there.",
            "内核 `{kernel}` 访问了 `{tensor}` 的 {index}，超出了它的形状 {shape}。"
            "编译后它会访问那块内存中的任意内容。",
        ),
        Message("Shorten the loop, or guard the edge with an `if`.", "请缩小循环范围，或用 `if` 处理边界。"),
    ),
    "kernel-unwritten": Cause(
        Message(
            "The kernel `{kernel}` leaves {count} of the {size} elements of `{tensor}` unwritten, first at {first}. "
            "Called directly it sees zeros there; compiled, it returns leftover memory.",
            "内核 `{kernel}` 没有写入 `{tensor}` 的 {size} 个元素中的 {count} 个，第一个位于 {first}。"
            "直接调用时那里是 0，编译后则是残留的内存。",
        ),
        Message(
            "Write every element on every path, with an `else` if need be.",
            "请在每条路径上写入每个元素，必要时补上 `else`。",
        ),
    ),
    "kernel-reads-unwritten": Cause(
        Message(
            "The kernel `{kernel}` reads `{tensor}` at {index} before writing it. Compiled, its buffers "
            "are not zeroed.",
            "内核 `{kernel}` 在写入之前就读取了 `{tensor}` 的 {index}。编译后的缓冲区不会被清零。",
        ),
        Message("Set it to 0 before adding to it.", "请先把它置为 0 再累加。"),
    ),
    "kernel-rule": Cause(
        Message(
            "The kernel `{kernel}` breaks a rule of the hybrid DSL: {broken}",
            "内核 `{kernel}` 违反了 Hybrid DSL 的规则：{broken}",
        ),
        Message(
            "The DSL has `for` loops, `if`, scalar expressions and a fixed list of functions. For any other Python, "
            'use `func_type="pyfunc"`.',
            "DSL 只支持 `for` 循环、`if`、标量表达式和一组固定的函数。需要其他 Python 写法时，"
            '请使用 `func_type="pyfunc"`。',
        ),
    ),
    "kernel-result": Cause(
        Message(
            "The kernel `{kernel}` returns {aspect} {got}, but {declared} was declared. Its result is copied "
            "as raw bytes.",
            "内核 `{kernel}` 返回的{aspect}是 {got}，但声明的是 {declared}。它的结果是按原始字节复制的。",
        ),
        Message(
            "Return exactly what `out_shape` and `out_dtype` declare, or correct them. NumPy widens to float64 easily.",
            "请严格按 `out_shape` 和 `out_dtype` 的声明返回，或修改声明。NumPy 很容易把结果提升为 float64。",
        ),
    ),
}
ASPECTS = {
    "shape": Message("the shape", "形状"),
    "dtype": Message("the dtype", "类型"),
    "count": Message("an output count of", "输出个数"),
}
BROKEN_RULES: dict[str, Message] = {}
NOT_ALLOWED = Message("`{name}` is not allowed here.", "这里不允许使用 `{name}`。")


@rule(
    "kernel-fault",
    Severity.ERROR,
    title=Message("A kernel is faulty", "内核有错误"),
    explanation=Message(
        "A MindSpore hybrid kernel called directly is plain Python on zeroed arrays; compiled, it has no bounds checks "
        "and its buffers hold leftovers. A `pyfunc` result is copied as raw bytes. opdoctor runs kernels with bounds "
        "checks and tracks which elements were written.",
        "MindSpore 的 hybrid 内核被直接调用时只是在清零的数组上运行的 Python；编译后则没有越界检查，"
        "缓冲区里是残留数据。"
        "`pyfunc` 的结果按原始字节复制。opdoctor 运行内核时会检查越界，并记录哪些元素被写入过。",
    ),
    example=Example(
        """
        import mindspore as ms
        from mindspore import ops

        @ops.kernel
        def halve(a):
            out = output_tensor(a.shape, a.dtype)
            for i in range(1, a.shape[0]):
                out[i] = a[i] * 0.5
            return out

        print(ops.Custom(halve)(ms.Tensor([2.0, 4.0, 6.0])).shape)
        """,
        {"range(1, a": "range(a"},
        Environment(framework="mindspore", version="2.0.0"),
    ),
    causes=CAUSES,
)
def check(facts: Facts) -> Iterator[Finding]:
    faults = {(each.cause, each.line): each for each in reversed(facts.faults) if each.cause in CAUSES}
    for fault in reversed(faults.values()):
        details = fault.details
        aspect = ASPECTS.get(str(details.get("what")), ASPECTS["shape"])
        broken = BROKEN_RULES.get(str(details.get("rule")), NOT_ALLOWED)(name=details.get("name"))
        yield explain(facts, fault, "kernel-fault", CAUSES[fault.cause], aspect=aspect, broken=broken)
