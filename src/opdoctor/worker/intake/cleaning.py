"""Makes one stretch of code parse, changing no more than it takes."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from opdoctor.worker.intake import characters, indentation, line_kinds, names, prompts
from opdoctor.worker.intake.lines import Line, joined
from opdoctor.worker.intake.parsing import parse
from opdoctor.worker.intake.repairs import Repair


@dataclass(frozen=True)
class Code:
    lines: Sequence[Line]
    parsed: ast.Module | SyntaxError | indentation.AmbiguousIndentationError

    @classmethod
    def of(cls, lines: Sequence[Line]) -> "Code":
        return cls(lines, parse(joined(lines)))

    @property
    def parses(self) -> bool:
        return isinstance(self.parsed, ast.Module)

    @cached_property
    def source(self) -> str:
        return joined(self.lines)

    @cached_property
    def statements(self) -> list[names.Statement]:
        return names.statements(self.parsed) if isinstance(self.parsed, ast.Module) else []

    @property
    def has_action(self) -> bool:
        """Whether it does more than import and define."""
        return any(statement.is_action for statement in self.statements)


def cleaned(lines: Sequence[Line]) -> Code:
    code = Code.of(characters.with_dunders(lines))
    if code.parses and "get_ipython" not in code.source:
        return code
    repaired = characters.in_ascii([_without_remark(line) for line in characters.without_markdown(code.lines)])
    repaired = prompts.without_magics(characters.with_dunders(repaired))
    code = Code.of(indentation.at_margin(repaired))
    if not isinstance(code.parsed, IndentationError):
        return code
    try:
        reindented = indentation.reindented(repaired)
    except indentation.AmbiguousIndentationError as ambiguity:
        return Code(code.lines, ambiguity)
    return Code.of(reindented) if reindented else code


def _without_remark(line: Line) -> Line:
    remark = line_kinds.remark_in(line.text)
    return line.repaired(f"{line.text[: remark.start()]}  # {remark[0].strip()}", Repair.REMARKS) if remark else line
