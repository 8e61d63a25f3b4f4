"""Finds the statement that computes a wrong gradient, by following it back through the recorded backward.

Values that also feed a right gradient are cleared. Among the rest, the backward is run again with one intermediate
result altered at a time; an alteration that makes the whole gradient right points at its line.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opdoctor.sandbox.engine.arrays import Array, module_of
from opdoctor.sandbox.probes.adapter import Values
from opdoctor.sandbox.probes.agreement import Disagreement
from opdoctor.sandbox.probes.on_engine.recording import Recording, Step, history
from opdoctor.sandbox.probes.patterns import same
from opdoctor.sandbox.probes.subject import OpFailed, OutOfBudget, Subject

# Calls that hand a value on, and so cannot be what made it wrong.
_HANDING_ON = {"reshape", "view", "view_as", "reshape_as", "cast", "astype", "to", "type_as", "contiguous", "clone"}
_HANDING_ON |= {"float", "double", "half", "type", "squeeze", "unsqueeze", "expand_dims", "expand", "expand_as"}
_PRODUCTS = {"mul", "multiply", "Mul"}
_DETACHING = {"detach", "data", "stop_gradient", "StopGradient", "numpy", "asnumpy", "item"}
_NOT_ARITHMETIC = {"upstream-unused", "swapped", "zero", "identity", "flat", "clamp", "inner-step"}
_MOST_STEPS_ALTERED = 40
_LARGEST_ALTERED = 50_000

Alteration = Callable[[list[Array], Array], Array]
_OTHER_OPERATORS: tuple[Alteration, ...] = (
    lambda operands, result: operands[0] + operands[1],
    lambda operands, result: operands[0] - operands[1],
    lambda operands, result: operands[1] - operands[0],
    lambda operands, result: operands[0] * operands[1],
    lambda operands, result: operands[0] / operands[1],
)


def wrong_statement(subject: Subject, found: Disagreement, pattern: str | None) -> dict[str, Any]:
    recording = Recording(subject)
    try:
        recording.during(lambda: subject.pullback(found.point, found.cotangents))
    except (OpFailed, OutOfBudget):
        return {}
    last = recording.producers.get(found.position)
    where: dict[str, Any] = {"return_line": recording.return_line}
    lacks_last_step = pattern == "upstream-unused" and len(subject.positions) == 1
    if last is None or pattern == "swapped" or lacks_last_step or not last.inputs:
        return where
    right = [each for each in subject.positions if same(found.all_actual[each], found.all_traced[each])]
    cleared = {step for position in right for step in history(recording.producers.get(position))}
    suspects = [step for step in history(last) if step not in cleared] or [last]
    culprit = suspects[0] if pattern in _NOT_ARITHMETIC else _by_structure(suspects, recording)
    worth_altering = len({step.line for step in suspects}) > 1 and subject.size <= _LARGEST_ALTERED
    if worth_altering and pattern not in _NOT_ARITHMETIC:
        culprit = _Experiments(subject, found).culprit(suspects[:_MOST_STEPS_ALTERED], culprit)
    return {**where, "line": culprit.line}


def _by_structure(suspects: list[Step], recording: Recording) -> Step:
    """The last statement that does more than hand a value on, or multiply one by the incoming gradient."""
    step = suspects[0]
    while True:
        statement = [each for each in suspects if each.line == step.line]
        work = [each for each in statement if each.call.op not in _HANDING_ON]
        earlier = {
            source for each in statement for source in each.sources if source in suspects and source not in statement
        }
        chains = len(work) == 1 and work[0].call.op in _PRODUCTS and len(work[0].inputs) == 2
        only_chains = chains and any(each.storage in recording.incoming for each in work[0].inputs)
        source = next(iter(earlier), None)
        if len(earlier) != 1 or source is None or source.number >= step.number or (work and not only_chains):
            return step
        step = source


class _Experiments:
    def __init__(self, subject: Subject, found: Disagreement) -> None:
        self.subject = subject
        self.found = found

    def culprit(self, suspects: list[Step], default: Step) -> Step:
        """Undoing or exchanging an operation is the most telling; a factor could go on any line of a product."""
        try:
            for step in suspects:
                if any(self._mends(step, alteration) for alteration in self._exchanges(step)):
                    return step
            for alter in (lambda result, amount: result + amount, lambda result, amount: result * (1 + amount)):
                mending = [step for step in suspects if self._mends_by_some_amount(step, alter)]
                if mending:
                    return default if any(step.line == default.line for step in mending) else mending[0]
        except OutOfBudget:
            pass
        return default

    @staticmethod
    def _exchanges(step: Step) -> Iterator[Alteration]:
        if step.result is None or step.call.op in _HANDING_ON:
            return
        if not step.result.is_float:
            yield lambda operands, result: ~result
            return
        yield lambda operands, result: operands[0]
        if len(step.inputs) == 2:
            yield lambda operands, result: operands[1]
            yield from _OTHER_OPERATORS

    def _gradient_with(self, step: Step, alteration: Alteration) -> Values | None:
        def alter(live: Step) -> None:
            if live.result is not None:
                values = alteration([each.data for each in live.inputs], live.result.data)
                xp = module_of(live.result.data)
                live.result.data = xp.broadcast_to(xp.asarray(values), live.result.shape).astype(live.result.dtype)

        found = self.found
        try:
            recording = Recording(self.subject, (step.number, alter))
            gradients: list[Values | None] = recording.during(
                lambda: self.subject.pullback(found.point, found.cotangents)
            )
        except OpFailed:
            return None
        return gradients[found.position]

    def _mends(self, step: Step, alteration: Alteration) -> bool:
        return same(self._gradient_with(step, alteration), self.found.expected)

    def _mends_by_some_amount(self, step: Step, alter: Callable[[Array, float], Array]) -> bool:
        """The secant method on the amount: exact in one round wherever the gradient is linear in this value."""
        if step.result is None or not step.result.is_float or step.call.op in _HANDING_ON:
            return False
        expected = self.found.expected
        earlier, amount, earlier_gradient = 0.0, 0.25, self.found.actual
        for _ in range(4):
            gradient = self._gradient_with(step, lambda operands, result, by=amount: alter(result, by))  # type: ignore[misc]
            if gradient is None or same(gradient, expected):
                return gradient is not None
            moved, missing = np.nan_to_num(gradient - earlier_gradient), np.nan_to_num(expected - gradient)
            along, size = float(np.vdot(moved, missing)), float(np.vdot(moved, moved))
            if not size or along**2 < 0.8 * size * float(np.vdot(missing, missing)):
                return False
            earlier, amount, earlier_gradient = amount, amount + (amount - earlier) * along / size, gradient
        return False


def frozen_value(subject: Subject) -> dict[str, Any]:
    """The first value in the backward that varies with the inputs, yet has no graph under `create_graph`."""
    recording, point = Recording(subject), subject.point
    try:
        cotangents = subject.cotangents_for(subject.forward(point))
        with subject.running():
            weights = [None] * len(point)
            differentiate = subject.adapter.second_gradients
            recording.during(
                lambda: differentiate(lambda *each: subject.call(each), point, subject.tracked, cotangents, weights)
            )
    except (OpFailed, OutOfBudget):
        return {}
    where = {"return_line": recording.return_line}
    for step in recording.steps:
        if not step.call.grad_mode:
            return {**where, "line": step.line, "frozen": "no-grad"}
        if step.call.op in _DETACHING:
            return {**where, "line": step.line, "frozen": "detached", "name": step.call.op}
        for tensor, source in zip(step.inputs, step.sources):
            origin = tensor.origin
            made_in_forward = (
                source is None and origin is not None and origin.scope is not None and not origin.scope.order
            )
            if made_in_forward and tensor.is_float and tensor.node is None:
                name = recording.names.get(tensor.storage)
                return {
                    **where,
                    "line": step.line,
                    "frozen": "intermediate",
                    "name": name,
                    "save_line": recording.save_line,
                }
    return where
