"""Whether a second call of an op, made before the first one's backward, changes that backward's answer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opdoctor.sandbox.probes.adapter import Values
from opdoctor.sandbox.probes.capture import Randomness
from opdoctor.sandbox.probes.patterns import same
from opdoctor.sandbox.probes.subject import Cotangents, OpFailed, Point, Subject


def _another_setting(value: Any) -> Any:
    return value * 0.75 if type(value) is float else value


def disturbed_input(subject: Subject, other_point: Point) -> int | None:
    """The position of an input whose gradient the second call changes."""
    cotangents = subject.cotangents_for(subject.forward(subject.point))
    alone = subject.pullback(subject.point, cotangents)
    try:
        together = _with_second_call(subject, other_point, cotangents, _another_setting)
    except OpFailed:
        together = _with_second_call(subject, other_point, cotangents, None)
    changed = [each for each in subject.positions if _differ(alone[each], together[each])]
    if not changed:
        return None
    # State that is meant to move with every call, such as a step counter or a running mean, shows when alone too.
    again = subject.pullback(subject.point, cotangents)
    return None if any(_differ(alone[each], again[each]) for each in changed) else changed[0]


def _differ(first: Values | None, second: Values | None) -> bool:
    return first is not None and not same(first, second) and same(first, first)


def _with_second_call(
    subject: Subject, other_point: Point, cotangents: Cotangents, setting: Callable[[Any], Any] | None
) -> list[Values | None]:
    count = len(subject.point)

    def both(*tensors: Any) -> list[Any]:
        first = subject.call(tensors[:count])
        stream = Randomness(subject.adapter)
        second = subject.call(tensors[count:], setting=setting)
        stream.restore()
        return [*first, *second]

    # Both go backward, the later first, as they would in a program; an op may keep its state on a stack.
    with subject.running():
        return subject.adapter.gradients(
            both, [*subject.point, *other_point], subject.tracked * 2, [*cotangents, *cotangents]
        )
