"""Finite differences that know when they cannot be trusted: at kinks, in rounding noise, and outside a domain."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Optional

import numpy as np

from opdoctor.sandbox.probes.adapter import Values
from opdoctor.sandbox.probes.subject import Cotangents, OpFailed, Point

# Relative to each element's size. The first suits float64; the others suit a forward that rounds to float32 or
# stops iterating at a tolerance, or whose inputs are large beside the scale on which it bends.
STEPS = (1e-6, 1e-4, 1e-8, 1e-3, 1e-2)
_SAMPLE = 4096

Outputs = Sequence[Optional[Values]]
# How far to move each input; None leaves it alone.
Direction = Sequence[Optional[Values]]


class Outcome(enum.Enum):
    AGREES = enum.auto()
    DIFFERS = enum.auto()
    KINK = enum.auto()
    UNSETTLED = enum.auto()


@dataclass(frozen=True)
class Slope:
    step: float
    central: float
    # The gap between the two one-sided slopes, and what float64 rounding alone could account for.
    bend: float
    noise: float


@dataclass(frozen=True)
class Judgement:
    outcome: Outcome
    slope: float = math.nan
    step: float = STEPS[0]


def typical_size(values: Values) -> float:
    sample = np.abs(values.reshape(-1)[:: values.size // _SAMPLE + 1].astype(np.float64))
    sizes = np.sort(sample[np.isfinite(sample) & (sample > 0)])
    return float(sizes[sizes.size // 2]) if sizes.size else 1.0


def scale_of(values: Values) -> Values:
    """How far a relative step of 1 moves each element; 0 for those that are not finite."""
    scale = np.asarray(np.maximum(np.abs(values, dtype=np.float64), 0.05 * typical_size(values)))
    scale[~np.isfinite(scale)] = 0.0
    return scale


class Differences:
    """Slopes, at one point, of `function`'s outputs weighted by `cotangents`."""

    def __init__(self, function: Callable[[Point], Outputs], point: Point, outputs: Outputs, cotangents: Cotangents):
        self.function = function
        self.point = point
        self.outputs = outputs
        self.cotangents = cotangents

    def slope(self, direction: Direction, step: float) -> Slope | None:
        """None if the function fails or is not finite on either side."""
        try:
            (ahead, size), (behind, _) = self._change(direction, step), self._change(direction, -step)
        except OpFailed:
            return None
        if not math.isfinite(ahead + behind):
            return None
        return Slope(step, (ahead - behind) / (2 * step), abs(ahead + behind) / step, 1e-15 * size / step)

    def _change(self, direction: Direction, step: float) -> tuple[float, float]:
        """The change of the weighted outputs, and the size of those outputs that changed."""
        moved = [
            each if move is None else np.asarray(each + step * move, each.dtype)
            for each, move in zip(self.point, direction)
        ]
        change = size = 0.0
        for after, before, weight in zip(self.function(moved), self.outputs, self.cotangents):
            if weight is None or before is None:
                continue
            if after is None or after.shape != before.shape:
                return math.nan, 0.0
            # Subtracting first keeps the outputs that did not move out of the rounding.
            delta = after - before
            part = float(np.vdot(weight, delta))
            if not math.isfinite(part):
                delta = np.where(weight == 0, 0.0, delta)
                part = float(np.vdot(weight, delta))
            change += part
            size += float(np.abs(before[delta != 0] if delta.any() else before[weight != 0].reshape(-1)[:1]).sum())
        return change, size

    def judge(self, direction: Direction, claim: float, tolerance: float, steps: Sequence[float] = STEPS) -> Judgement:
        """Whether the slope along `direction` is `claim`.

        One step that agrees is enough. To differ, two steps must agree with each other, on a straight stretch.
        """
        slopes = []
        for step in steps:
            slope = self.slope(direction, step)
            if slope is None:
                continue
            if abs(slope.central - claim) <= tolerance + (slope.noise if step >= STEPS[0] else 0):
                return Judgement(Outcome.AGREES, slope.central, step)
            slopes.append(slope)
            # Two that agree this closely show a forward that is smooth and in float64; no other step will say more.
            if len(slopes) == 2 and slope.central and math.isclose(slope.central, slopes[0].central, rel_tol=1e-6):
                break
        slopes.sort(key=lambda each: each.step)
        steady = [
            (abs(fine.central - coarse.central), fine)
            for fine, coarse in zip(slopes, slopes[1:])
            if max(abs(fine.central - coarse.central), fine.bend, fine.noise) <= 0.1 * abs(fine.central - claim)
        ]
        # A forward that rounds looks flat to steps below its rounding, so a slope that larger ones agree on wins.
        moving = [each for each in steady if each[1].central != 0]
        if steady:
            best = min(moving or steady, key=lambda each: each[0])[1]
            return Judgement(Outcome.DIFFERS, best.central, best.step)
        bends = slopes and all(each.bend > 0.1 * abs(each.central - claim) for each in slopes)
        return Judgement(Outcome.KINK if bends else Outcome.UNSETTLED)
