"""Whether a disagreement is meant: the backward supplies a derivative for a step that is flat, or is the identity.

This is judged by behaviour alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from opdoctor.sandbox.probes import patterns
from opdoctor.sandbox.probes.adapter import Values
from opdoctor.sandbox.probes.agreement import Disagreement
from opdoctor.sandbox.probes.differences import scale_of
from opdoctor.sandbox.probes.subject import OpFailed, Point, Subject, replaced
from opdoctor.sandbox.probes.variations import Variations

# No estimator looks like these, whatever its forward.
_PLAIN_MISTAKES = {"sign", "factor", "swapped", "upstream-unused", "transposed", "duplicates", "random", "reordered"}
_INTERVALS = 12
_HALVINGS = 16
_LARGEST_SEARCHED = 200_000
_TINY_STEP = 1e-7


class Surrogates:
    def __init__(self, subject: Subject, variations: Variations, found: Sequence[Disagreement]) -> None:
        self.subject = subject
        self.variations = variations
        self.found = found

    def kind_of(self, found: Disagreement, pattern: str | None) -> str | None:
        if self._is_identity:
            return "identity"
        if self._is_flat_in(found):
            # An estimator still has to follow the chain rule.
            return None if pattern == "upstream-unused" else "flat"
        if self._passes_through(found) and self._is_clamp(found):
            return "clamp"
        beside_flat_input = any(other is not found and self._is_flat_in(other) for other in self.found)
        if (pattern in _PLAIN_MISTAKES and not beside_flat_input) or self.subject.size > _LARGEST_SEARCHED:
            return None
        if found.returned_none and beside_flat_input:
            return "inner-step"
        share = self._share_of_jumps(found)
        return (
            "inner-step" if share > 0.4 or (share > 0 and (beside_flat_input or self._passes_through(found))) else None
        )

    @cached_property
    def _elsewhere(self) -> list[Point]:
        return [self.variations.spread(0), self.variations.spread(1)]

    def _flat_output(self, point: Point) -> Values:
        outputs = [each.reshape(-1) for each in self.subject.forward(point) if each is not None]
        return np.asarray(np.nan_to_num(np.concatenate(outputs), posinf=0.0, neginf=0.0))

    @cached_property
    def _is_identity(self) -> bool:
        """Every output is one of the inputs, and not only on the program's data."""

        def holds_at(point: Point) -> bool:
            outputs = (each for each in self.subject.forward(point) if each is not None)
            return all(any(out.shape == x.shape and np.allclose(out, x, 1e-6, 0) for x in point) for out in outputs)

        try:
            return holds_at(self.found[0].point) and all(map(holds_at, self._elsewhere))
        except OpFailed:
            return False

    def _is_flat_in(self, found: Disagreement) -> bool:
        if np.nan_to_num(found.expected).any():
            return False
        for point in self._elsewhere:
            values = point[found.position]
            moved = values + _TINY_STEP * scale_of(values) * self.subject.signed(values.shape)
            try:
                changed = self._flat_output(replaced(point, found.position, moved)) != self._flat_output(point)
            except OpFailed:
                continue
            # Among very many elements, one may cross a step.
            if changed.sum() > changed.size // 10_000:
                return False
        return True

    @staticmethod
    def _passes_through(found: Disagreement) -> bool:
        return any(patterns.same(found.actual, each) for each in found.cotangents)

    def _is_clamp(self, found: Disagreement) -> bool:
        """Clamping at 0 alone is a ReLU, and passing its gradient through is the classic forgotten mask."""
        bounds = set()
        for point in [found.point, *self._elsewhere]:
            values, out = point[found.position].reshape(-1), self._flat_output(point)
            if out.shape != values.shape:
                return False
            bounds |= set(np.unique(out[out != values])[:3].tolist())
        return len(bounds) <= 2 and bounds != {0.0}

    def _share_of_jumps(self, found: Disagreement) -> float:
        """How much of the output's movement, along a long straight path of this input, comes in jumps."""
        start = found.point[found.position]
        end = start * 2 ** self.subject.signed(start.shape)
        if start.min() < 0:
            end = np.where(self.subject.random.random(start.shape) < 0.5, end, -end)

        def output_at(fraction: float) -> Values:
            return self._flat_output(replaced(found.point, found.position, start + fraction * (end - start)))

        try:
            marks = np.linspace(0, 1, _INTERVALS + 1)
            changes = np.diff([output_at(mark) for mark in marks], axis=0)
            middles = (marks[:-1] + marks[1:]) / 2
            smooth = np.array([output_at(t + _TINY_STEP) - output_at(t) for t in middles]) / (_TINY_STEP * _INTERVALS)
            jumps = np.abs(changes - smooth)
            interval, element = np.unravel_index(int(jumps.argmax()), jumps.shape)
            low, high = float(marks[interval]), float(marks[interval + 1])
            # A steep stretch also looks like a jump, until it is magnified.
            before, after = output_at(low)[element], output_at(high)[element]
            slope = smooth[interval, element] * _INTERVALS
            for _ in range(_HALVINGS):
                middle = (low + high) / 2
                between, drift = output_at(middle)[element], slope * (middle - low)
                if abs(between - before - drift) > abs(after - between - drift):
                    high, after = middle, between
                else:
                    low, before = middle, between
        except (OpFailed, ValueError):
            return 0.0
        # Magnified, a slope's gap vanishes and a pole's grows; only a jump's stays.
        if not max(0.02 * jumps.max(), 1e-3 * np.abs(changes).max()) < abs(after - before) < 4 * jumps.max():
            return 0.0
        return float(jumps.sum() / (jumps.sum() + np.abs(smooth).sum()))
