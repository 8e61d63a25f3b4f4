"""Cuts a Markdown document at its fences."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from opdoctor.worker.intake.line_kinds import opens_program
from opdoctor.worker.intake.lines import Line, joined
from opdoctor.worker.intake.repairs import Repair

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

PYTHON = frozenset({"python", "python3", "python2", "py", "py3", "pycon", "ipython", "ipython3"})

_WRAPPER = r"</?(?:pre|code|p|div|span|details)\b[^<>]{0,200}>|<br ?/?>|\[/?code(?:=\w+)?\]|\{code(?::\w+)?\}"
_LEADING_WRAPPER = re.compile(rf"\s*+(?:{_WRAPPER})++")
_TRAILING_WRAPPER = re.compile(rf"(?:{_WRAPPER}){{1,3}}\s*$")
_STRAY_FENCE = re.compile(r"\s*+(?:[-*] |\d+\. )?(?:`{3,}+|｀{3}|·{3}|~{3,}+)\s*+\w*+\s*$")
_TICKS = re.compile(r"`++")
_LANGUAGE = re.compile(r"[{.\s]*+([\w+]*+)")
_LONGEST_WRAPPED = 1000


@dataclass(frozen=True)
class Block:
    lines: Sequence[Line]
    # None outside fences, and empty for a fence that names none.
    language: str | None = None
    # A fence that was never closed takes in the rest of the text.
    closed: bool = True


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # Without the container rules, a fence counts at any indentation and holds whatever was pasted into it, as its
    # author meant. It also keeps parsing linear, which lazy continuation lines in block quotes do not.
    return MarkdownIt("zero").enable("fence").disable("inline")


def blocks(lines: Sequence[Line]) -> list[Block]:
    source = joined(lines)
    found: list[Block] = []
    position = 0
    for token in _parser().parse(source) if "```" in source or "~~~" in source else ():
        if token.type != "fence" or token.map is None:
            continue
        start, end = token.map
        closed = end - start > 1 and set(lines[end - 1].text.strip()) == {token.markup[0]}
        content = list(lines[start + 1 : end - closed])
        language = _LANGUAGE.match(token.info)
        assert language is not None
        for first_line in (token.info, token.info[language.end() :].strip()):
            if opens_program(first_line):
                content.insert(0, lines[start].repaired(first_line, Repair.MARKUP))
                break
        found += [Block(lines[position:start]), Block(content, language[1].lower(), closed)]
        position = end
    return [block for block in (*found, Block(lines[position:])) if block.lines]


def without_comments(lines: Sequence[Line]) -> list[Line]:
    """Issue templates keep their instructions in HTML comments."""
    last_end = max((index for index, line in enumerate(lines) if "-->" in line.text), default=-1)
    visible, inside = [], False
    for index, line in enumerate(lines):
        kept, text = "", line.text
        if not inside and index <= last_end and "<!--" in text:
            kept, _, text = text.partition("<!--")
            inside = True
        if inside:
            _, end, text = text.rpartition("-->")
            inside, text = not end, text if end else ""
        visible.append(line.unwrapped(kept + text))
    return visible


def without_markup(line: Line) -> Line:
    """Without the tags and stray backticks that were meant to make it a code block."""
    text = line.text
    if len(text) > _LONGEST_WRAPPED:
        return line
    if _STRAY_FENCE.match(text):
        return line.unwrapped("")
    if leading := _LEADING_WRAPPER.match(text):
        text = text[leading.end() :]
    if text.rstrip().endswith((">", "]", "}")):
        text = _TRAILING_WRAPPER.sub("", text)
    if "`" in text and len(_TICKS.findall(text)) == 1 and "#" not in text:
        text = text.rstrip().strip("`")
    return line.repaired(text, Repair.MARKUP)
