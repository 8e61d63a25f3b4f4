"""Tells documentation that holds something for us to check from other text."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from opdoctor.worker.intake.lines import joined
from opdoctor.worker.intake.markdown import Block

MARKUP_SUFFIXES = {".md", ".markdown", ".mdx", ".rst"}

_COPY_FROM = re.compile(r"^[ \t]*+COPY-FROM[ \t]*+:", re.MULTILINE | re.IGNORECASE)
_PROMPT = re.compile(r"^[ \t]*+>>> \S", re.MULTILINE)
_PYTHON_BLOCK = re.compile(
    r"^[ \t]*+(?:\.\. (?:code-block|code|sourcecode)::|`{3,9}|~{3,9})[ \t]*+(?:python3?|pycon|py)\b"
    r"|^[ \t]*+\.\. testcode::",
    re.MULTILINE | re.IGNORECASE,
)
_TITLE = re.compile(r"\A(?:---\n|(?:[^\n]*+\n){0,5}?(?:#{1,2} \S|===))")
_ISSUE_FORM = re.compile(
    r"describe the (?:bug|current behavior)|ask your question|motivation and pitch|the doc issue|_No response_"
    r"|document links?\b|问题描述|问题现象|复现(?:代码|信息)|^#+ (?:to reproduce|versions)",
    re.IGNORECASE | re.MULTILINE,
)
_COMPLAINT = re.compile(r"most recent call last|\b(?:I|[Mm]y)\b|我(?!们)|报错")
_DOC_LANGUAGES = ("rst", "rest", "restructuredtext")
_DOC_MARKUP = re.compile(r"^[ \t+]*+(?:\.\. code-block::|Examples?::?\s{1,80}+>>> )", re.MULTILINE)
_ABOUT_DOCS = re.compile(
    r"docstring|doctest|the doc issue|document links?\b|文档(?:链接|反馈)|文档.{0,12}(?:示例|样例|例子)"
    r"|example (?:\w+ ){0,3}(?:docs|documentation|page|tutorial)|(?:docs?|documentation) example",
    re.IGNORECASE,
)


def is_doc_page(filename: str, text: str) -> bool:
    """True for markup with a Python example or a `COPY-FROM` directive, and for a module with docstring examples."""
    suffix = PurePath(filename).suffix.lower()
    if suffix not in MARKUP_SUFFIXES and suffix != ".py":
        return False
    return any(pattern.search(text) for pattern in (_COPY_FROM, _PROMPT, _PYTHON_BLOCK))


def is_documentation(filename: str | None, text: str) -> bool:
    """A doc page, unless it is an issue that someone saved as a Markdown file."""
    if filename is None or not is_doc_page(filename, text):
        return False
    if PurePath(filename).suffix.lower() in (".rst", ".py"):
        return True
    is_untitled = not _TITLE.search(text)
    return not (_ISSUE_FORM.search(text) or (is_untitled and _COMPLAINT.search(text)))


def presents_example(blocks: Sequence[Block]) -> bool:
    """Whether an issue's code is offered as documentation. If not, a transcript shows only what its author saw."""
    if any(block.language in _DOC_LANGUAGES or _DOC_MARKUP.search(joined(block.lines)) for block in blocks):
        return True
    prose = "\n".join(joined(block.lines) for block in blocks if block.language is None)
    prompted = [text for block in blocks if _PROMPT.search(text := joined(block.lines))]
    return bool(prompted and _ABOUT_DOCS.search(prose)) and not any('File "' in text for text in prompted)
