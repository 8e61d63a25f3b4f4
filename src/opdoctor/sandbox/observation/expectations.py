"""Gradients that the program expects and never gets, each traced to the call that cuts its path."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opdoctor.sandbox import ending, journal, program
from opdoctor.sandbox.dialects.common.handle import Handle
from opdoctor.sandbox.engine.backward import Pass
from opdoctor.sandbox.engine.calls import Call
from opdoctor.sandbox.engine.state import state
from opdoctor.sandbox.engine.tensor import Tensor
from opdoctor.sandbox.observation.dataflow import Dataflow, kind_of_cut, severs
from opdoctor.sandbox.observation.observer import Observer
from opdoctor.sandbox.trouble import fault_of

_MAX_TRACKED = 2000
# Code that freezes part of a model on purpose uses these too.
_MAY_BE_MEANT = {"detach", "no-grad", "flag-off"}
_ADDITIONS = {"add", "add_", "Add", "__add__", "__iadd__", "elementwise_add"}


@dataclass
class _Expectation:
    # How the program showed it: "optimizer", "grad" or "read".
    how: str
    line: int | None
    is_leaf: bool
    needs_gradient: bool


class Expectations(Observer):
    def __init__(self) -> None:
        self._expected: dict[Call, _Expectation] = {}
        self._reached: set[Call | None] = set()
        self._roots: dict[Call, int | None] = {}
        self._idle_roots: dict[Call, int | None] = {}

    def pass_finished(self, backward_pass: Pass) -> None:
        if len(self._reached) < _MAX_TRACKED * 10:
            self._reached.update(node.call for node, _ in backward_pass.received)
        if backward_pass.call.scope is not None or len(self._roots) > _MAX_TRACKED:
            return
        line = backward_pass.call.line
        for root in backward_pass.roots:
            if root.origin is not None:
                self._roots[root.origin] = line
                if root.node is None and backward_pass.targets is None:
                    self._idle_roots[root.origin] = line
        for target, result in zip(backward_pass.targets or (), backward_pass.results):
            if result is None:
                self._expect(target, "grad")
            else:
                self._reached.add(target.origin)

    def stepped(self, parameters: Sequence[Tensor], gradients: Sequence[Tensor | None]) -> None:
        for parameter in parameters:
            if parameter.origin not in self._reached and (parameter.node or parameter.origin in self._expected):
                self._expect(parameter, "optimizer", instead_of="grad")

    def gradient_missed(self, tensor: Tensor) -> None:
        if self._roots and state.scope is None and _uses_a_gradient(program.current_line()):
            self._expect(tensor, "read", instead_of="optimizer")

    def _expect(self, tensor: Tensor, how: str, instead_of: str | None = None) -> None:
        origin = tensor.origin
        if origin is not None and tensor.is_float and len(self._expected) < _MAX_TRACKED:
            known = self._expected.get(origin)
            if known is None or known.how == instead_of:
                needs_gradient = tensor.requires_grad or known is not None
                self._expected[origin] = _Expectation(how, program.current_line(), tensor.is_leaf, needs_gradient)

    def report(self, completed: bool) -> None:
        error = ending.fatal_error
        no_path = (fault_of(error) or {}).get("cause") == "no-path"
        frames = ending.user_frames(error) if error else []
        died_at = frames[-1].lineno if frames and (no_path or "None" in str(error)) else None
        if no_path:
            self._blame_operands(died_at)
        unmet = {call: each for call, each in self._expected.items() if call not in self._reached}
        terms = [term for root in list(self._roots)[:4] for term in _constant_terms(root)]
        if not (unmet or self._idle_roots or terms):
            return
        flow = Dataflow(state.calls)
        explained = self._report_unmet(flow, unmet, died_at)
        for root, line in list(self._idle_roots.items())[:4]:
            cut = flow.last_cut(root)
            if cut is not None and cut not in explained:
                explained.add(cut)
                _emit("loss", kind_of_cut(cut), cut, [], line, certain=True)
        for term, others in terms:
            cut = flow.last_cut(term)
            # A constant that the other terms use as well, such as a maximum taken out for stability, cancels.
            if cut is None or cut in explained or cut in flow.upstream(others):
                continue
            if kind_of_cut(cut) in ("export", "rewrap", "grad"):
                explained.add(cut)
                _emit("term", kind_of_cut(cut), cut, [], term.line, certain=True)
        for cut in explained:
            flow.reveal(cut)

    def _blame_operands(self, line: int | None) -> None:
        """The framework refused to start a pass, so take the tensors from the statement that asked for it."""
        tensors = [handle._tensor for handle in _handles_named_at(line)]
        last_made = [call for call in state.calls if call.line == line and call.shape is not None][-1:]
        for root in last_made or [tensor.origin for tensor in tensors[:1] if tensor.origin is not None]:
            self._roots.setdefault(root, line)
            if not root.tracked:
                self._idle_roots[root] = line

    def _report_unmet(self, flow: Dataflow, unmet: dict[Call, _Expectation], died_at: int | None) -> set[Call]:
        influential = flow.upstream(self._roots)
        grouped: dict[tuple[int | None, str], list[tuple[Call, Call, _Expectation]]] = {}
        for subject, expectation in unmet.items():
            if subject not in influential:
                continue
            if expectation.how == "read" and not (expectation.is_leaf and expectation.needs_gradient):
                cut, kind = subject, "flag-off" if expectation.is_leaf else "non-leaf"
            elif (found := flow.first_cut(subject, influential)) is not None:
                cut, kind = found, kind_of_cut(found)
            else:
                continue
            if not _is_ordinary(kind, expectation, others_reached=bool(self._reached), died=died_at is not None):
                grouped.setdefault((cut.line, kind), []).append((cut, subject, expectation))
        for (_, kind), members in grouped.items():
            died = died_at is not None and any(expectation.how != "optimizer" for _, _, expectation in members)
            certain = kind not in _MAY_BE_MEANT or died or not self._reached
            names = [subject.name or f"{subject.op}(...)" for _, subject, _ in members]
            _emit("tensor", kind, members[0][0], names, members[0][2].line, certain)
        return {cut for members in grouped.values() for cut, _, _ in members}


def _is_ordinary(kind: str, expectation: _Expectation, others_reached: bool, died: bool) -> bool:
    """Asking `grad` for every input at once is common, and some of those rightly have none."""
    return (
        expectation.how == "grad"
        and not died
        and (kind == "flat-grad" or (others_reached and kind in ("detach", "integer")))
    )


def _emit(loses: str, kind: str, cut: Call, subjects: list[str], expected_line: int | None, certain: bool) -> None:
    where = {"op": cut.op, "line": cut.line, "expected_line": expected_line}
    journal.note("cut-path", loses=loses, cut=kind, subjects=subjects, certain=certain, **where)


def _constant_terms(root: Call) -> Iterator[tuple[Call, list[Call]]]:
    """The summands of a scalar loss that have no graph, each with the others of its sum."""
    sums = [root] if root.tracked and root.shape in ((), (1,)) else []
    while sums:
        total = sums.pop()
        if total.op in _ADDITIONS:
            for term in total.inputs:
                if severs(term) and term.shape in ((), (1,)):
                    yield term, [other for other in total.inputs if other is not term]
                elif term.tracked and len(sums) < 100:
                    sums.append(term)


def _statement_at(line: int | None) -> ast.stmt | None:
    statements = (node for node in ast.walk(program.tree()) if isinstance(node, ast.stmt) and not hasattr(node, "body"))
    return next((node for node in statements if node.lineno <= (line or 0) <= (node.end_lineno or 0)), None)


@functools.cache
def _uses_a_gradient(line: int | None) -> bool:
    """Whether the statement reads a gradient for its value, rather than to see whether there is one."""
    statement = _statement_at(line)
    nodes = list(ast.walk(statement)) if statement else []
    reads = any(isinstance(node, ast.Attribute) and node.attr in ("grad", "gradient") for node in nodes)
    guarded = any(isinstance(node, (ast.IfExp, ast.Is, ast.IsNot)) for node in nodes)
    return reads and not guarded


def _handles_named_at(line: int | None) -> list[Handle]:
    entry = ending.fatal_error.__traceback__ if ending.fatal_error else None
    variables: dict[str, object] = {}
    while entry is not None:
        if entry.tb_frame.f_code.co_filename == program.FILENAME:
            variables = {**entry.tb_frame.f_globals, **entry.tb_frame.f_locals}
        entry = entry.tb_next
    statement = _statement_at(line)
    names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)] if statement else []
    in_order = sorted(
        (node for node in names if isinstance(node.ctx, ast.Load)), key=lambda node: (node.lineno, node.col_offset)
    )
    return [value for node in in_order if isinstance(value := variables.get(node.id), Handle)]
