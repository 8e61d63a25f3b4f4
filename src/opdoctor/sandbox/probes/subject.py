"""A captured op as a function of host arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, Optional

import numpy as np

from opdoctor.sandbox import journal
from opdoctor.sandbox.probes.adapter import Adapter, Values
from opdoctor.sandbox.probes.capture import Capture, Slot, mapped, with_slots
from opdoctor.sandbox.trouble import NotEmulated

# One array for each of the op's tensor inputs, and one cotangent or None for each of its tensor outputs.
Point = Sequence[Values]
Cotangents = Sequence[Optional[Values]]

# The budget of one capture, counted in elements so that it does not depend on the machine.
_WORK = 150_000_000
_WORK_PER_CALL = 40_000


class OpFailed(Exception):
    """The op raised, or broke its framework's protocol, on the values that it was given."""

    def __init__(self, error: BaseException | None, facts: list[journal.Fact]) -> None:
        super().__init__(f"{type(error).__name__}: {error}" if error else "a gradient of the wrong shape")
        self.error = error
        self.facts = facts


class OutOfBudget(Exception):
    pass


class Subject:
    def __init__(self, capture: Capture, adapter: Adapter, *, in_float64: bool = True) -> None:
        self.capture = capture
        self.adapter = adapter
        self.in_float64 = in_float64
        inputs = capture.inputs
        # When the program wants no gradient from this call, every input that could have one is tried.
        self.speculative = capture.assumed or not any(each.needs_gradient for each in inputs)
        wanted = any(each.needs_gradient for each in inputs)
        self.tracked = [each.is_float and (each.needs_gradient or not wanted) for each in inputs]
        self.positions = [position for position, tracked in enumerate(self.tracked) if tracked]
        self.point: Point = [self._widened(each.values) for each in inputs]
        self.size = sum(each.values.size for each in inputs)
        self.traceable = capture.trace is not None
        self.random = np.random.default_rng(0)
        self.latest_facts: list[journal.Fact] = []
        self._work_left = max(_WORK, 120 * self.size)

    def _widened(self, values: Values) -> Values:
        return values.astype(np.float64, copy=False) if self.in_float64 and values.dtype.kind not in "biu" else values

    def name_of(self, position: int) -> str:
        return self.capture.inputs[position].name

    def call(
        self, tensors: Sequence[Any], op: Callable[..., Any] | None = None, setting: Callable[[Any], Any] | None = None
    ) -> list[Any]:
        """The tensors that the op returns for `tensors`. `setting` may change each argument that is no tensor."""
        capture = self.capture
        given = [self.adapter.copy(each) for each in tensors] if capture.needs_copies else tensors

        def filled(leaf: Any) -> Any:
            return given[leaf.index] if isinstance(leaf, Slot) else leaf if setting is None else setting(leaf)

        args, kwargs = mapped([capture.args, capture.kwargs], filled)
        result = (op or capture.invoke)(*args, **kwargs)
        outputs: list[Any] = []
        with_slots(list(result) if isinstance(result, tuple) else result, self.adapter.is_tensor, outputs)
        return outputs

    @contextmanager
    def running(self) -> Iterator[None]:
        self._work_left -= _WORK_PER_CALL + self.size
        if self._work_left < 0:
            raise OutOfBudget
        self.capture.randomness.restore()
        with journal.diverted() as facts, self.adapter.in_float64() if self.in_float64 else nullcontext():
            self.latest_facts = facts
            try:
                yield
            except MemoryError:
                raise OutOfBudget from None
            except (Exception, NotEmulated, SystemExit) as error:
                raise OpFailed(error, facts) from None

    def forward(self, point: Point) -> list[Values | None]:
        """None stands for an output that carries no gradient."""
        with self.running():
            outputs = self.adapter.evaluate(lambda *tensors: self.call(tensors), point, self.tracked)
            return [self._kept(each) if self.adapter.is_differentiable(each) else None for each in outputs]

    def _kept(self, tensor: Any) -> Values:
        # A copy, because the op may hand out a buffer that it fills again on its next call.
        return np.array(self.adapter.array(tensor), np.float64)

    def pullback(self, point: Point, cotangents: Cotangents) -> list[Values | None]:
        """What the user's backward gives."""
        with self.running():
            gradients = self.adapter.gradients(lambda *tensors: self.call(tensors), point, self.tracked, cotangents)
        if any(found is not None and found.shape != given.shape for found, given in zip(gradients, point)):
            raise OpFailed(None, self.latest_facts)
        return gradients

    def traced(self, point: Point, cotangents: Cotangents) -> list[Values | None] | None:
        """What differentiating the forward gives; None if that cannot be done."""
        if not self.traceable:
            return None

        def forward(*tensors: Any) -> list[Any]:
            return self.call(tensors, self.capture.trace)

        try:
            with self.running():
                return self.adapter.gradients(forward, point, self.tracked, cotangents)
        except OpFailed:
            self.traceable = False
            return None

    def cotangents_for(self, outputs: Sequence[Values | None]) -> list[Values | None]:
        """Random, since ones hide a forgotten upstream gradient, and never near zero, which would hide an element."""
        return [None if out is None else np.where(np.isfinite(out), self.signed(out.shape), 0.0) for out in outputs]

    def signed(self, shape: tuple[int, ...]) -> Values:
        """Random numbers of either sign, between 0.5 and 1.5 in size."""
        uniform = np.asarray(self.random.uniform(-1, 1, shape))
        uniform += np.copysign(0.5, uniform)
        return uniform


def replaced(point: Point, position: int, values: Values) -> Point:
    return [np.asarray(values, each.dtype) if index == position else each for index, each in enumerate(point)]
