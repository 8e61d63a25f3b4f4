"""A forward's slopes along random directions, measured once and then held against any number of backwards."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from opdoctor.sandbox.probes.adapter import Adapter, Values
from opdoctor.sandbox.probes.capture import Capture
from opdoctor.sandbox.probes.subject import OpFailed, OutOfBudget, Point, Subject, replaced
from opdoctor.sandbox.probes.traits import traits_of
from opdoctor.sandbox.probes.variations import Variations

# The larger steps are for ops that compute in float32 whatever they are given.
_STEPS = (1e-6, 1e-3, 1e-2)
_TOLERANCE = 1e-4
_SPREAD_POINTS = 3
# With a setting of 1.0, `y + 1` and `y + alpha` are both right; only one of them still is at this multiple.
_OTHER_SETTINGS = 0.75


@dataclass
class _Slope:
    position: int
    direction: Values
    value: float
    noise: float


class Slopes:
    def __init__(self, subject: Subject, point: Point, setting: Callable[[Any], Any] | None = None) -> None:
        self._subject = subject
        self._point = point
        self._setting = setting
        self._cotangents = subject.cotangents_for(self._outputs(point))
        measured = (self._measure(position) for position in subject.positions)
        self._slopes = [each for each in measured if np.isfinite(each.value + each.noise)]

    def _op(self, *tensors: Any) -> list[Any]:
        return self._subject.call(tensors, setting=self._setting)

    def _outputs(self, point: Point) -> list[Values | None]:
        subject, adapter = self._subject, self._subject.adapter
        with subject.running():
            outputs = adapter.evaluate(self._op, point, subject.tracked)
            return [np.array(adapter.array(o), np.float64) if adapter.is_differentiable(o) else None for o in outputs]

    def _measure(self, position: int) -> _Slope:
        values = self._point[position]
        sizes = np.where(np.isfinite(values), np.abs(values), 0.0)
        direction = self._subject.signed(values.shape) * np.minimum(sizes, 1.0)

        def quotient(step: float) -> float:
            ends = [self._outputs(replaced(self._point, position, values + s * direction)) for s in (step, -step)]
            rises = [c * (a - b) for c, a, b in zip(self._cotangents, *ends) if not any(v is None for v in (c, a, b))]
            return sum(float(np.sum(rise, where=np.isfinite(rise))) for rise in rises) / (2 * step)

        estimates = []
        for step in _STEPS:
            near, far = quotient(step), quotient(1.7 * step)
            estimates.append(_Slope(position, direction, near, abs(near - far)))
            if near and abs(near - far) < 1e-6 * abs(near):
                break
        return min(estimates, key=lambda each: (not each.value and estimates[0].value != 0, each.noise))

    def flat_inputs(self) -> set[str]:
        return {self._subject.name_of(each.position) for each in self._slopes if each.value == 0}

    def wrong_inputs(self) -> set[str]:
        """Those for which the op's backward, as it is now, disagrees."""
        subject = self._subject
        with subject.running():
            gradients = subject.adapter.gradients(self._op, self._point, subject.tracked, self._cotangents)
        if subject.latest_facts and any(fact.get("cause") == "gradient-shape" for fact in subject.latest_facts):
            raise OpFailed(None, subject.latest_facts)
        return {subject.name_of(each.position) for each in self._slopes if not _agrees(gradients[each.position], each)}


def _agrees(gradient: Values | None, slope: _Slope) -> bool:
    if gradient is None or gradient.shape != slope.direction.shape:
        return gradient is None and slope.value == 0
    terms = gradient * slope.direction
    allowed = _TOLERANCE * max(float(np.linalg.norm(terms.ravel())), abs(slope.value)) + 10 * slope.noise
    return bool(np.isfinite(allowed) and abs(terms.sum() - slope.value) <= allowed)


def _scaled(setting: Any) -> Any:
    return setting * _OTHER_SETTINGS if type(setting) is float else setting


def _points(subject: Subject) -> Iterator[tuple[Point, Callable[[Any], Any] | None]]:
    traits = traits_of(subject.capture)
    variations = Variations(subject, traits)
    yield variations.nearby(), None
    yield from ((point, None) for point in variations.larger_batches())
    if not traits.loops:
        for round_ in range(_SPREAD_POINTS):
            yield variations.spread(round_), _scaled if round_ else None


def measured_slopes(capture: Capture, adapter: Adapter) -> Sequence[Slopes]:
    for in_float64 in (True, False):
        found = []
        for point, setting in _points(Subject(capture, adapter, in_float64=in_float64)):
            with suppress(OpFailed, OutOfBudget):
                found.append(Slopes(Subject(capture, adapter, in_float64=in_float64), point, setting))
        if found:
            return found
    return []
