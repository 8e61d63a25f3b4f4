"""Disagreements that are no fault: an approximation, a solver's tolerance, or a guard at the edge of a domain."""

from __future__ import annotations

import enum

import numpy as np

from opdoctor.sandbox.probes.agreement import Disagreement, compare
from opdoctor.sandbox.probes.budget import OutOfBudget
from opdoctor.sandbox.probes.differences import typical_size
from opdoctor.sandbox.probes.subject import OpFailed
from opdoctor.sandbox.probes.tuning import sharpened

# Gaps, as `Disagreement.gap` measures them, that may pass: for any op, for one whose epsilon or rounding accounts for
# the gap, and for a solver that closes it when it runs longer.
_SLIGHT, _EXPLAINED, _CONVERGING = 2e-3, 2e-2, 5e-2
_EXTREME = 100
_FEW = 16


class Excuse(enum.Enum):
    APPROXIMATE = enum.auto()
    OUTSIDE_DOMAIN = enum.auto()
    UNCONVERGED = enum.auto()


def excuse_for(found: Disagreement) -> Excuse | None:
    traits = found.subject.traits
    if found.returned_none:
        return None
    if _lies_within_guard(found) or (found.is_made_up and is_steep_beyond_a_clamp(found)):
        return Excuse.OUTSIDE_DOMAIN
    is_small = found.gap <= (_EXPLAINED if traits.iterates or traits.rounds else _SLIGHT)
    if is_small and not _is_a_factor(found):
        return Excuse.APPROXIMATE
    is_isolated = found.wrong.size > 1000 * found.wrong_count
    if not (traits.guard or traits.iterates) or is_isolated or not _closes_when_sharpened(found):
        return None
    if found.gap <= (_CONVERGING if traits.iterates else _EXPLAINED):
        return Excuse.APPROXIMATE
    if found.is_made_up:
        return Excuse.OUTSIDE_DOMAIN
    found.due_to_guard = not traits.iterates
    return Excuse.UNCONVERGED if traits.iterates else None


def _lies_within_guard(found: Disagreement) -> bool:
    """Only inputs that are on the edge of the domain, where the op's own guard decides what happens, are wrong."""
    guard, values = found.subject.traits.guard, found.point[found.position]
    if not guard or typical_size(values) < _EXTREME * guard:
        return False
    sizes = np.abs(values[found.wrong])
    is_at_one = (np.abs(sizes - 1) <= guard) & (np.abs(values).max() <= 1 + guard)
    return bool(((sizes <= guard) | is_at_one).all())


def is_steep_beyond_a_clamp(found: Disagreement) -> bool:
    """The forward is clamped short of a pole or an overflow, and the backward keeps the huge slope at that bound."""
    if found.expected[found.wrong].any():
        return False
    right = found.actual[~found.wrong & np.isfinite(found.expected)]
    usual = float(np.quantile(np.abs(right[right != 0]), 0.25)) if right.any() else 1.0
    return bool(np.abs(found.actual[found.wrong]).min() > _EXTREME * usual)


def _is_a_factor(found: Disagreement) -> bool:
    """No approximation is off by the same factor everywhere; `n` in place of `n - 1` is."""
    ratios = found.actual[found.wrong] / found.expected[found.wrong]
    return ratios.size > 1 and bool(np.ptp(ratios) <= 0.02 * abs(ratios.mean() - 1))


def _closes_when_sharpened(found: Disagreement) -> bool:
    subject = found.subject
    if subject.tuning is not None or not subject.affords(_FEW):
        return False
    sharper = subject.tuned(sharpened(subject.capture, subject.traits))
    try:
        again = compare(sharper, found.point, sharper.forward(found.point), found.cotangents, only=found.position)
    except (OpFailed, OutOfBudget):
        return False
    return found.position in again.agreed or any(each.gap < found.gap / 10 for each in again.disagreements)
