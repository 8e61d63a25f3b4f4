"""Whether a backward agrees with its forward at one point, and if not, where and by how much.

Differentiating the forward gives every element's true gradient in one pass, but is wrong where the forward leaves the
graph; finite differences are independent of that, but slow and fooled by kinks. Nothing is reported unless finite
differences confirm it on a single element.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from opdoctor.sandbox.probes.adapter import Values
from opdoctor.sandbox.probes.differences import Differences, Direction, Judgement, Outcome, scale_of
from opdoctor.sandbox.probes.structure import is_symmetric, symmetrised
from opdoctor.sandbox.probes.subject import Cotangents, Point, Subject

# Up to this size an input gets a difference for every element; above it, bisection finds a wrong one.
_EVERY_ELEMENT = 400
_ELEMENTS_CONFIRMED = 6
_BISECTIONS = 3


@dataclass(frozen=True)
class Tolerance:
    """Relative to an element's own gradient, and to the average size of that input's gradient."""

    own: float
    average: float


# Loose enough for a small epsilon that only the backward has, and tight enough for n in place of n - 1.
EXACT = Tolerance(3e-4, 1e-4)
APPROXIMATE = Tolerance(2e-2, 2e-2)


@dataclass
class Disagreement:
    position: int
    point: Point
    cotangents: Cotangents
    actual: Values
    # NaN where the true gradient is not known, as in a large input that had to be bisected.
    expected: Values
    wrong: Values
    worst: int
    returned_none: bool
    # For each input: what backward gave, and what differentiating the forward did.
    all_actual: list[Values | None]
    all_traced: list[Values | None]
    # How the inputs were made up; None for the program's own.
    variation: str | None = None


@dataclass
class Comparison:
    disagreements: list[Disagreement] = field(default_factory=list)
    agreed: set[int] = field(default_factory=set)
    met_kinks: bool = False


def compare(subject: Subject, point: Point, tolerance: Tolerance = EXACT) -> Comparison:
    outputs = subject.forward(point)
    cotangents = subject.cotangents_for(outputs)
    if any(each is not None and each.any() for each in cotangents):
        return _Trial(subject, Differences(subject.forward, point, outputs, cotangents), tolerance).run()
    return Comparison()


def allowance(expected: Values, tolerance: Tolerance) -> Values:
    sizes = np.asarray(np.abs(expected))
    known = np.isfinite(sizes)
    average = float((sizes if known.all() else sizes[known]).mean()) if known.any() else 0.0
    sizes *= tolerance.own
    sizes += tolerance.average * average
    return sizes


def differing(actual: Values, expected: Values, tolerance: Tolerance = EXACT) -> Values:
    """False wherever either is not finite."""
    gap = np.abs(actual - expected)
    return np.asarray((gap > allowance(expected, tolerance)) & np.isfinite(gap))


class _Trial:
    def __init__(self, subject: Subject, differences: Differences, tolerance: Tolerance) -> None:
        self.subject = subject
        self.differences = differences
        self.tolerance = tolerance
        self.point = differences.point
        self.actual = subject.pullback(self.point, differences.cotangents)
        self.traced = subject.traced(self.point, differences.cotangents) or [None] * len(self.point)
        self.result = Comparison()

    def run(self) -> Comparison:
        for position in self.subject.positions:
            actual = self.actual[position]
            if self.subject.speculative and (actual is None or not actual.any()):
                # Nobody asked for this gradient, and the op declines to give one.
                self.result.agreed.add(position)
            elif not self.point[position].size:
                self.result.agreed.add(position)
            else:
                self._check(_InputCheck(self, position))
        return self.result

    def _check(self, check: _InputCheck) -> None:
        found = check.run()
        if found is not None and is_symmetric(self.point[check.position]):
            # Code for symmetric matrices may read one triangle, and spread the gradient over both.
            check = _InputCheck(self, check.position, symmetric=True)
            found = check.run() and found
        self.result.met_kinks |= check.met_kink
        if found is not None:
            self.result.disagreements.append(found)
        elif check.agreed:
            self.result.agreed.add(check.position)


class _InputCheck:
    def __init__(self, trial: _Trial, position: int, symmetric: bool = False) -> None:
        self.trial = trial
        self.position = position
        self.symmetric = symmetric
        values, actual, traced = trial.point[position], trial.actual[position], trial.traced[position]
        self.actual = self._projected(
            np.zeros(values.shape) if actual is None else actual.astype(np.float64, copy=False)
        )
        self.traced = None if traced is None else self._projected(traced.astype(np.float64, copy=False))
        self.scale = scale_of(values)
        # An element whose gradient is not finite is the business of another rule.
        self.scale[~np.isfinite(self.actual)] = 0.0
        self.agreed = self.met_kink = False

    def _projected(self, values: Values) -> Values:
        return symmetrised(values) if self.symmetric else values

    def run(self) -> Disagreement | None:
        if not self.scale.any():
            return None
        matches_traced = False
        if self.traced is not None:
            wrong = np.asarray(differing(self.actual, self.traced, self.trial.tolerance) & (self.scale > 0))
            matches_traced = not wrong.any() and bool(np.isfinite(self.traced).any())
            found = self._confirmed(self.traced, wrong, must_match=True)
            if found is not None:
                return found
        move = self._projected(self.trial.subject.signed(self.scale.shape) * self.scale)
        judgement = self._judge_direction(move, strict=not matches_traced)
        if judgement.outcome is Outcome.AGREES or (matches_traced and judgement.outcome is not Outcome.DIFFERS):
            self.agreed = True
            return None
        if self.scale.size <= _EVERY_ELEMENT:
            return self._by_every_element(judgement.step)
        self.agreed = matches_traced
        return self._by_bisection(move, judgement.step)

    def _along(self, move: Values) -> Direction:
        return [move if position == self.position else None for position in range(len(self.trial.point))]

    def _claim(self, move: Values) -> float:
        claim = float(np.vdot(self.actual, move))
        return claim if np.isfinite(claim) else float(np.vdot(np.where(move == 0, 0.0, self.actual), move))

    def _judge_direction(self, move: Values, strict: bool) -> Judgement:
        """`strict` allows no more than one average element may be off by, so that many right ones hide nothing."""
        shares = np.abs(np.where(move == 0, 0.0, self.actual) * move)
        size = float(shares.mean()) if strict else float(np.sqrt(np.vdot(shares, shares)))
        return self.trial.differences.judge(self._along(move), self._claim(move), self.trial.tolerance.own * size)

    def _unit(self, element: int) -> Values:
        move = np.zeros(self.scale.shape)
        move.flat[element] = self.scale.flat[element]
        return self._projected(move)

    def _judge_element(self, element: int, allowed: float) -> Judgement:
        move, scale = self._unit(element), float(self.scale.flat[element])
        judgement = self.trial.differences.judge(self._along(move), self._claim(move), allowed * scale)
        self.met_kink |= judgement.outcome is Outcome.KINK
        return Judgement(judgement.outcome, judgement.slope / scale, judgement.step)

    def _suspects(self, expected: Values, wrong: Values) -> Iterator[int]:
        """The worst few, then some from across the rest, since the worst may all sit on kinks."""
        elements = np.flatnonzero(wrong)
        gaps = np.abs(self.actual.reshape(-1)[elements] - expected.reshape(-1)[elements])
        if elements.size:
            yield int(elements[gaps.argmax()])
        ranked = elements[np.argsort(-gaps, kind="stable")][1:]
        yield from map(int, ranked[:: ranked.size // _ELEMENTS_CONFIRMED + 1])

    def _confirmed(self, expected: Values, wrong: Values, must_match: bool) -> Disagreement | None:
        """With `must_match`, give up on `expected` as soon as a difference contradicts it."""
        allowed = allowance(expected, self.trial.tolerance) if wrong.any() else expected
        for element in self._suspects(expected, wrong):
            judgement = self._judge_element(element, float(allowed.flat[element]))
            if judgement.outcome is Outcome.DIFFERS:
                gap = abs(judgement.slope - self.actual.flat[element])
                if not must_match or abs(judgement.slope - expected.flat[element]) <= 0.1 * gap:
                    return self._disagreement(expected, wrong, element)
            if must_match and judgement.outcome in (Outcome.DIFFERS, Outcome.AGREES):
                return None
            wrong.flat[element] = False
        return None

    def _by_every_element(self, step: float) -> Disagreement | None:
        expected = np.full(self.scale.shape, np.nan)
        for element in map(int, np.flatnonzero(self.scale)):
            slope = self.trial.differences.slope(self._along(self._unit(element)), step)
            if slope is not None and slope.bend <= 0.05 * abs(slope.central) + 10 * slope.noise:
                expected.flat[element] = slope.central / self.scale.flat[element]
            elif slope is not None:
                # Not straight at this step: a kink, or rounding. The full ladder of steps tells which.
                expected.flat[element] = self._settled(element)
        wrong = differing(self.actual, expected, self.trial.tolerance)
        found = self._confirmed(expected, wrong, must_match=False)
        self.agreed = found is None and 2 * int(np.isfinite(expected).sum()) >= int(np.count_nonzero(self.scale))
        return found

    def _allowed_for(self, element: int) -> float:
        tolerance, sizes = self.trial.tolerance, np.abs(self.actual[self.scale > 0])
        return float(tolerance.own * abs(self.actual.flat[element]) + tolerance.average * sizes.mean())

    def _settled(self, element: int) -> float:
        return self._judge_element(element, self._allowed_for(element)).slope

    def _by_bisection(self, move: Values, step: float) -> Disagreement | None:
        for _ in range(_BISECTIONS):
            element = self._largest_residual(move, step)
            if element is None:
                return None
            judgement = self._judge_element(element, self._allowed_for(element))
            if judgement.outcome is Outcome.DIFFERS:
                return self._around(element, judgement)
            if judgement.outcome is Outcome.AGREES:
                # Not even the element that accounts for most of the gap is wrong, so the gap is spread thin.
                self.agreed = True
            move.flat[element] = 0.0
        return None

    def _largest_residual(self, move: Values, step: float) -> int | None:
        def residual(start: int, stop: int) -> float | None:
            part = np.zeros(move.size)
            part[start:stop] = move.reshape(-1)[start:stop]
            part = self._projected(part.reshape(move.shape))
            slope = self.trial.differences.slope(self._along(part), step)
            return None if slope is None else slope.central - self._claim(part)

        start, stop = 0, move.size
        total = residual(start, stop)
        while total is not None and stop - start > 1:
            middle = (start + stop) // 2
            first = residual(start, middle)
            if first is None:
                return None
            start, stop, total = (
                (start, middle, first) if 2 * abs(first) >= abs(total) else (middle, stop, total - first)
            )
        return start if total is not None and self.scale.flat[start] else None

    def _around(self, element: int, judgement: Judgement) -> Disagreement:
        """The wrong element, with a sample of the others to show how widespread it is."""
        expected = np.full(self.scale.shape, np.nan)
        for other in map(int, np.linspace(0, expected.size - 1, 24 if expected.size < 100_000 else 0)):
            slope = self.trial.differences.slope(self._along(self._unit(other)), judgement.step)
            if slope is not None and self.scale.flat[other] and slope.bend <= 0.05 * abs(slope.central) + slope.noise:
                expected.flat[other] = slope.central / self.scale.flat[other]
        expected.flat[element] = judgement.slope
        wrong = differing(self.actual, expected, APPROXIMATE)
        wrong.flat[element] = True
        return self._disagreement(expected, wrong, element)

    def _disagreement(self, expected: Values, wrong: Values, worst: int) -> Disagreement:
        trial = self.trial
        return Disagreement(
            self.position,
            trial.point,
            trial.differences.cotangents,
            self.actual,
            expected,
            np.asarray(wrong),
            worst,
            returned_none=trial.actual[self.position] is None,
            all_actual=trial.actual,
            all_traced=trial.traced,
        )
