import pytest

from tests.worker.intake.pastes import PROGRAM, fenced, read_code, read_text

OLD_PADDLE_FORM = """\
- 版本、环境信息：
   1）PaddlePaddle版本：请提供您的PaddlePaddle版本号，例如1.1或CommitID
   2）CPU：预测若用CPU，请提供CPU型号，MKL/OpenBlas/MKLDNN/等数学库使用情况
   3）GPU：预测若用GPU，请提供GPU型号、CUDA和CUDNN版本号
   4）系统环境：请您描述系统类型、版本，例如Mac OS 10.14，Python版本
"""
MINDSPORE_FORM = """\
<!-- Tested on MindSpore 1.5.0 with a GPU? Say so.
-->
### Hardware Environment(`Ascend`/`GPU`/`CPU`):
> /device ascend/GPU/CPU/kirin/等其他芯片
- **MindSpore version (e.g., 1.7.0.Bxxx)**:
- **Python version (e.g., Python 3.7.5)**: 3.9.1
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("PyTorch 2.1.0+cu118, Python 3.10.12, CUDA 11.8", ("torch", "2.1.0", "gpu")),
        ("torchvision 0.16.0 with torch-2.1.0a0+git1234", ("torch", "2.1.0", None)),
        ("I'm on pytorch v1.13, CPU only (no GPU here).", ("torch", "1.13", "cpu")),
        ("My torch version is 2.4.1 and it runs on mps", ("torch", "2.4.1", "mps")),
        ("It works with torch 2.0.1 but fails on 2.3.0.", ("torch", "2.3.0", None)),
        ("After upgrading torch from 1.13.1 to 2.2.0 it broke", ("torch", "2.2.0", None)),
        ("torch: fine on CPU, NaN on the GPU", ("torch", None, "gpu")),
        ("torch: the GPU is fine; on CPU it is wrong", ("torch", None, "cpu")),
        ("With torch the gradient is 2.5 instead of 1.0 after 2.0 seconds", ("torch", None, None)),
        ("torch nightly, Python version: 3.11.7, numpy 1.26.4, Ubuntu 22.04", ("torch", None, None)),
        ("PyTorch version: 2.5.1+cu124\nIs CUDA available: False\nIs XPU available: False", ("torch", "2.5.1", "cpu")),
        (fenced("Name: torch\nVersion: 2.2.2\n", ""), ("torch", "2.2.2", None)),
        (fenced("numpy     1.26.4\npaddlepaddle-gpu   2.6.1.post120\n", ""), ("paddle", "2.6.1", "gpu")),
        (fenced("import torch\nprint(torch.__version__)  # 2.3.1\n"), ("torch", "2.3.1", None)),
        ("paddle 3.0.0rc1，PaddleNLP 2.8.0", ("paddle", "3.0.0", None)),
        ("PaddleOCR 2.7.0，paddle 用的是 2.5.2", ("paddle", "2.5.2", None)),
        ("飞桨从2.6.2升级到3.3.1以后就不对了", ("paddle", "3.3.1", None)),
        ("paddle 2.6.2 上正常，3.3.1 上报错，昆仑芯", ("paddle", "3.3.1", "xpu")),
        ("paddle 版本 2.6.2，升级到 3.3.1 能解决吗", ("paddle", "2.6.2", None)),
        ("镜像是 paddlepaddle/paddle:2.6.2-gpu-cuda11.7-cudnn8.4", ("paddle", "2.6.2", "gpu")),
        ("paddlepaddle_gpu-2.5.1.post117-cp39-cp39-linux_x86_64.whl", ("paddle", "2.5.1", "gpu")),
        ("Paddle version: 0.0.0\nI read about paddle 2.6.2", ("paddle", None, None)),
        ("1）PaddlePaddle版本：2.1.0\n2）CPU：i7-8700\n3）GPU：无", ("paddle", "2.1.0", "cpu")),
        (OLD_PADDLE_FORM, ("paddle", None, None)),
        (MINDSPORE_FORM, ("mindspore", None, None)),
        (MINDSPORE_FORM.replace("ascend/GPU/CPU/kirin/等其他芯片", "GPU"), ("mindspore", None, "gpu")),
        ("### MindSpore version\n\n2.3.1\n\n### Hardware\n\n- [ ] Ascend\n- [x] GPU", ("mindspore", "2.3.1", "gpu")),
        ("硬件环境(Ascend/GPU/CPU): Ascend\nMindSpore版本: mindspore=2.2.14", ("mindspore", "2.2.14", "ascend")),
        ("| MindSpore | 硬件 | Python |\n|--|--|--|\n| 2.0.0 | CPU | 3.7.5 |", ("mindspore", "2.0.0", "cpu")),
        ("MindSpore version (source or binary): binary, 2.0.0\n/device gpu", ("mindspore", "2.0.0", "gpu")),
        ("MindSpore\n/device ascend\n/device gpu\n/device cpu", ("mindspore", None, None)),
        ("torch=2.13.0 on a T4\n\nI can't reproduce on 2.12.1 with CPU", ("torch", "2.13.0", "gpu")),
        ("    pytorch                   2.1.0          py3.11_0    pytorch", ("torch", "2.1.0", None)),
        ("MindSpore2.2.10+CANN 7.0.0，910B", ("mindspore", "2.2.10", "ascend")),
        ("昇思的版本是2.4.0，手头没有昇腾卡，用的CPU", ("mindspore", "2.4.0", "cpu")),
        ("https://www.mindspore.cn/docs/zh-CN/r2.3.1/index.html", ("mindspore", "2.3.1", None)),
        ("https://www.mindspore.cn/docs/en/r1.8/a.html 我装的是 mindspore 2.0.0", ("mindspore", "2.0.0", None)),
        ("https://pytorch.org/docs/stable/notes/extending.html section 2.1.3", ("torch", None, None)),
    ],
)
def test_the_environment_is_read_from_words(text, expected):
    environment = read_text(text).environment
    assert (environment.framework, environment.version, environment.device) == expected


@pytest.mark.parametrize(
    ("line", "device"),
    [
        ("x = x.cuda()", "gpu"),
        ("x = x.to('cuda:1').cpu()", "gpu"),
        ("x = x.to('cuda' if torch.cuda.is_available() else 'cpu')", None),
        ("# x = x.cuda()", None),
    ],
)
def test_the_device_is_read_from_code(line, device):
    assert read_code(f"{PROGRAM}{line}\n").environment.device == device


def test_the_request_outranks_the_text_and_is_normalised():
    stated = {"version": "v2.6.2.post120", "device": "cpu"}
    environment = read_text("paddle 3.3.1 on a GPU", environment=stated).environment
    assert (environment.version, environment.device) == ("2.6.2", "cpu")


@pytest.mark.parametrize(
    ("text", "mode"),
    [
        ("> /mode graph", "graph"),
        ("> /mode pynative\n> /mode graph", None),
        ("执行模式(PyNative/Graph): 动态图", "eager"),
    ],
)
def test_the_mode_is_read_from_a_form(text, mode):
    assert read_text(f"MindSpore\n{text}").environment.mode == mode


@pytest.mark.parametrize(
    ("words", "version", "device"),
    [
        ("MindSpore 2.0.0\n> /device ascend\n/device gpu\n> /device cpu", "2.0.0", "gpu"),
        ("想给 paddle.grad 补一个示例（3.3.1）", "3.3.1", None),
        ("paddle 的 loss 在 2.6.1 上不对", "2.6.1", None),
        ("My PyLayer calls einx 2.6.2 and scipy (3.3.1)", None, None),
        ("PaddlePaddle版本：请提供您的PaddlePaddle版本号，例如1.1或CommitID 1.8.5", "1.8.5", None),
        ("PaddlePaddle-GPU 2.6.2", "2.6.2", "gpu"),
    ],
)
def test_answers_in_awkward_places(words, version, device):
    found = read_text(words).environment
    assert (found.version, found.device) == (version, device)
