"""A line that remembers where in the user's input it came from, and what we did to it."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from opdoctor.worker.intake.repairs import Repair

# `str.splitlines` also breaks at form feeds and other separators, which no editor counts.
_LINE_END = re.compile(r"\r\n|\r|\n")


class Line(NamedTuple):
    # None for a line that we supplied.
    number: int | None
    text: str
    repairs: tuple[Repair, ...] = ()

    @property
    def blank(self) -> bool:
        return not self.text.strip()

    @property
    def indent(self) -> int:
        return len(self.text) - len(self.text.lstrip())

    def unwrapped(self, text: str) -> "Line":
        """Without something that surrounded the code and was no part of it, such as a quotation mark."""
        return Line(self.number, text, self.repairs)

    def repaired(self, text: str, repair: Repair) -> "Line":
        return self if text == self.text else Line(self.number, text, (*self.repairs, repair))

    def marked(self, repair: Repair) -> "Line":
        return Line(self.number, self.text, (*self.repairs, repair))

    def removed(self, repair: Repair) -> "Line":
        return Line(self.number, "", (*self.repairs, repair))


def split(text: str) -> list[str]:
    return _LINE_END.split(text)


def numbered(texts: Iterable[str]) -> list[Line]:
    return [Line(number, text) for number, text in enumerate(texts, 1)]


def joined(lines: Iterable[Line]) -> str:
    return "\n".join(line.text for line in lines)
