import io
import re

import pytest

from opdoctor.app.render.terminal import render, wants_colour
from tests.app.render.reports import compared, diagnosis, faulty, saying

EXPECTED = """\
Output
  loss 0.5

Gradients
  x  float32[2, 4]  [0.25, 1, 2, 3, 4, 5, …]  from 0.25 to 6, 1 NaN

Checks
  failed   gradient      Tanh
  skipped  second-order  Tanh  the first order is wrong

op.py:12:9: error[wrong-gradient]: `Tanh.backward` disagrees with its forward.
 12 |         return dy * (1 - y)
    |         ^^^^^^^^^^^^^^^^^^^
  7 |     ctx.save(y)
    |     ----------- saved here
    = worst element: [0, 1]
    = expected: 0.4199743
    = help: Square `y`.

Fix, which we ran and checked
@@ -12 +12 @@
-        return dy * (1 - y)
+        return dy * (1 - y * y)

op.py: faulty: The code has a defect: `wrong-gradient` at line 12.
  Stated environment: `paddle 2.6.2 gpu`. Ran on the built-in engine imitating `paddle-2.6.2` (CPU).
"""


def test_a_whole_report():
    assert render(faulty(), "op.py") == EXPECTED


def test_colour_changes_nothing_but_the_colour():
    coloured = render(faulty(), "op.py", colour=True)
    assert "\x1b[1;31merror[wrong-gradient]" in coloured
    assert re.sub(r"\x1b\[[\d;]+m", "", coloured) == EXPECTED


@pytest.mark.parametrize(
    ("source", "column", "end_column", "underline"),
    [
        ("梯度 = 输入 * 2", 6, 8, "       ^^^^"),
        ("\ty = x", 2, 7, "    ^^^^^"),
        ("e\u0301 = x", 6, 7, "    ^"),
        ("\x1b = x", 5, 6, "       ^"),
    ],
)
def test_the_caret_stands_under_its_characters(source, column, end_column, underline):
    report = faulty(diagnoses=[diagnosis(source=source, column=column, end_column=end_column)])
    assert f"\n    | {underline}\n" in render(report, "op.py")


def test_control_characters_from_a_job_are_spelled_out():
    page = render(saying("a\x1b[2J\x9b\r\x07\u202eb"), "\x1b.py")
    assert page.replace("\n", "").isprintable()
    assert r"a\x1b[2J\x9b\r\x07\u202eb" in page


def test_a_comparison_in_chinese_lines_up():
    comparison = compared(("builtin", "2.6.2", "ok", "clean"), ("real", "2.6.2", "crash", "environment"))
    page = render(faulty(language="zh", comparison=comparison), "op.py")
    assert "错误[wrong-gradient]" in page
    assert "\n  内置引擎      正常运行  通过\n  paddle-2.6.2  崩溃      环境问题\n" in page


def test_long_output_is_cut_and_counted():
    assert "… 80 more lines" in render(faulty(stdout="step\n" * 100), "op.py")


@pytest.mark.parametrize(
    ("terminal", "variables", "expected"),
    [
        (True, {}, True),
        (False, {}, False),
        (True, {"NO_COLOR": "1"}, False),
        (True, {"TERM": "dumb"}, False),
        (False, {"FORCE_COLOR": "1"}, True),
    ],
)
def test_colour_is_for_terminals(monkeypatch, terminal, variables, expected):
    for name in ("NO_COLOR", "FORCE_COLOR", "TERM"):
        monkeypatch.setenv(name, variables.get(name, ""))
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    assert wants_colour(stream) is expected
