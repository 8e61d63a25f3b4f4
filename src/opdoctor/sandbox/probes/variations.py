"""Inputs other than the program's own, to reach what its data hides, without leaving the op's domain."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from opdoctor.sandbox.probes import structure
from opdoctor.sandbox.probes.adapter import Values
from opdoctor.sandbox.probes.differences import typical_size
from opdoctor.sandbox.probes.subject import Point, Subject, replaced
from opdoctor.sandbox.probes.traits import Traits

# About this many made-up values of each input are tried, in several calls if the input is small.
_VALUES_WANTED = 48
_MOST_CALLS = 6
_BATCH = 3


class Variations:
    def __init__(self, subject: Subject, traits: Traits) -> None:
        self.subject = subject
        self.traits = traits
        self.random = subject.random
        self._largest = max((subject.point[position].size for position in subject.positions), default=0)

    def _changed(self, point: Point, change: Callable[[int, Values], Values]) -> Point:
        """Inputs that need no gradient are labels, masks and the like, and stay as they are."""
        for position in self.subject.positions:
            original = point[position]
            if original.size:
                keep = structure.keeper(original)
                values = change(position, original) if keep is None else keep(self._nudged(original, 0.2))
                point = replaced(point, position, np.where(np.isfinite(original), values, original))
        return point

    def _nudged(self, original: Values, amount: float) -> Values:
        """Ties and kinks are broken; signs and the unit interval are kept."""
        noise = amount * self.random.uniform(-1, 1, original.shape)
        lift = typical_size(original) * (np.abs(noise) if original.min() >= 0 else noise)
        values = np.where(original == 0, lift, original * (1 + noise))
        if np.abs(original).max() <= 1:
            values = np.where(np.abs(values) < 1, values, original * (1 - np.abs(noise)))
        return structure.in_same_order(values, original)

    def nearby(self, point: Point | None = None, amount: float = 0.02) -> Point:
        return self._changed(point or self.subject.point, lambda _, original: self._nudged(original, amount))

    def spread(self, round_: int = 0) -> Point:
        """Values of both signs and several sizes, some on either side of the numbers in the op's code."""

        def drawn(position: int, original: Values) -> Values:
            is_positive = original.min() >= 0
            # A small positive input beside a larger one is a scale, a width or a temperature.
            if is_positive and original.size < self._largest:
                return self._nudged(original, 0.5)
            values = self._mixture(original.shape, round_)
            if self.traits.guards_domain:
                values = np.abs(values) + 0.05 if is_positive else values
                values = 0.95 * np.tanh(values) if np.abs(original).max() <= 1 else values
            return structure.in_same_order(values, original)

        return self._changed(self.subject.point, drawn)

    def _mixture(self, shape: tuple[int, ...], round_: int) -> Values:
        centres = np.array([0.3, 1.0, 2.5] if round_ % 2 else [0.3, 1.0, 2.5, 5.0, *self.traits.thresholds])
        sizes = self.random.choice(centres, shape) * self.random.uniform(0.5, 1.6, shape)
        return np.asarray(sizes * self.random.choice([-1.0, 1.0], shape))

    def larger_batches(self) -> Iterator[Point]:
        """A batch of one hides a backward that handles only the first sample, or averages where it should add."""
        point = self.subject.point
        first = point[0]
        if first.ndim < 2 or first.shape[0] != 1:
            return
        of_one = [position for position, each in enumerate(point) if each.ndim and each.shape[0] == 1]
        alike = [each for each in of_one if point[each].shape == first.shape or not self.subject.tracked[each]]
        for batched in dict.fromkeys([tuple(alike), (0,)]):
            repeated = [np.repeat(each, _BATCH, 0) if at in batched else each for at, each in enumerate(point)]
            yield self.nearby(repeated, 0.3)

    def all(self) -> Iterator[tuple[str, Point]]:
        for point in self.larger_batches():
            yield "batch", point
        if not self.traits.loops:
            for round_ in range(min(_VALUES_WANTED // max(self._largest, 1) + 1, _MOST_CALLS)):
                yield "values", self.spread(round_)
