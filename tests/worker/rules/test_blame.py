"""Whose fault it is when a program cannot go on: the user's, the version's or ours."""

import pytest


def outcome(report):
    return report.verdict, [each.code for each in report.diagnoses]


GAPS = {
    "real name": "torch.distributed.barrier()",
    "caught by the program": "try:\n    torch.distributed.barrier()\nexcept BaseException:\n    pass",
    "real method": "torch.ones(2).to_sparse_csr()",
    "another package": "import einops\neinops.rearrange(torch.ones(2), 'a -> a')",
    "a base class": "class Sampler(torch.distributed.Store):\n    pass",
}
MISTAKES = {
    "typo in a function": "torch.onez(2)",
    "typo in a method": "torch.ones(2).summ()",
    "typo in a module": "import torch.nnn",
    "own module's attribute": "class Net(torch.nn.Module):\n    pass\nNet().layer",
    "own forward's arguments": "class Net(torch.nn.Module):\n    def forward(self, a, b):\n        pass\nNet()(1)",
    "shapes": "torch.ones(2) + torch.ones(3)",
}


@pytest.mark.parametrize("code", GAPS.values(), ids=GAPS)
def test_what_we_lack_is_never_blamed_on_the_user(check, code):
    assert outcome(check("import torch\n" + code)) == ("inconclusive", ["not-emulated"])


@pytest.mark.parametrize("code", MISTAKES.values(), ids=MISTAKES)
def test_the_users_mistake_is_a_runtime_error(check, code):
    assert outcome(check("import torch\n" + code)) == ("faulty", ["runtime-error"])


def test_unused_imports_and_plots_do_not_stop_a_run(check):
    report = check("""
        import einops
        import matplotlib.pyplot as plt
        import torch
        from torch.distributed import barrier
        from tqdm import tqdm

        figure, (left, right) = plt.subplots(1, 2)
        print(sum(tqdm(range(4))))
    """)

    assert (report.verdict, report.stdout) == ("clean", "6\n")


def test_a_name_from_another_version_is_noted_and_the_run_goes_on(check):
    report = check("import paddle\nprint(paddle.cat([paddle.ones([1])] * 2).tolist())", version="2.6.2")

    assert outcome(report) == ("environment", ["unsupported-in-environment"])
    assert report.stdout == "[1.0, 1.0]\n"


def test_code_that_tests_for_a_name_sees_the_truth(check):
    report = check("import paddle\nprint(hasattr(paddle, 'cat'))", version="2.6.2")

    assert (outcome(report), report.stdout) == (("clean", []), "False\n")


def test_without_a_version_old_code_runs_on_the_version_it_was_written_for(check):
    report = check("import paddle.fluid as fluid\nwith fluid.dygraph.guard():\n    pass")

    assert (report.verdict, report.ran_on.profile) == ("clean", "paddle-1.8.5")


def test_a_run_that_exits_early_is_not_clean(check):
    assert check("import os\nos._exit(0)").verdict == "inconclusive"


def test_a_long_training_loop_is_stopped_and_its_op_still_checked(check):
    report = check("""
        import torch

        class Half(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x / 2

            @staticmethod
            def backward(ctx, grad):
                return grad / 2

        w = torch.ones(3, requires_grad=True)
        wide = torch.ones(1000, 1000, 3)
        while True:
            (Half.apply(w) + wide).view(-1)[0].backward()
    """)

    assert outcome(report) == ("clean", ["resource-limit"])
    assert ("gradient", "passed") in [(each.name, each.outcome) for each in report.checks]
