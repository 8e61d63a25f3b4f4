"""NaN and Inf. An ordinary run looks only at results, once a pass; a second run, if needed, watches every op."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from opdoctor.sandbox import journal, program
from opdoctor.sandbox.engine.arrays import module_of, to_host
from opdoctor.sandbox.engine.backward import Pass
from opdoctor.sandbox.engine.calls import Call
from opdoctor.sandbox.engine.state import state
from opdoctor.sandbox.engine.tensor import Storage, Tensor
from opdoctor.sandbox.observation.observer import Observer
from opdoctor.sandbox.summary import number

_FORWARD_ONLY_CALLS = 8


def _is_finite(tensor: Tensor) -> bool:
    return not tensor.is_float or bool(module_of(tensor.data).isfinite(tensor.data).all())


def _has_nan(tensor: Tensor) -> bool:
    return tensor.is_float and bool(module_of(tensor.data).isnan(tensor.data).any())


class NonFiniteWatch(Observer):
    def __init__(self) -> None:
        self._escaped = False
        self._differentiated = False
        self._outputs: list[tuple[Call, Tensor]] = []

    def forward_finished(self, call: Any) -> None:
        if not self._differentiated and call.call.scope is None and len(self._outputs) < _FORWARD_ONLY_CALLS:
            self._outputs += [(call.call, handle._tensor.detach()) for handle in call.outputs]

    def pass_finished(self, backward_pass: Pass) -> None:
        if self._escaped or backward_pass.call.scope is not None:
            return
        self._differentiated, self._outputs = True, []
        # A result with many elements may hold values that are masked on purpose, and then nothing flows from them.
        results = [("loss", None, root) for root in backward_pass.roots if root.size == 1]
        asked = zip(backward_pass.targets or (), backward_pass.results)
        gradients = [(node.call, each) for node, each in backward_pass.received if node.parents == ()]
        gradients += [(target.origin, each) for target, each in asked if each is not None]
        for result, subject, tensor in [*results, *(("gradient", *each) for each in gradients)]:
            if not _is_finite(tensor) and self._counts(tensor):
                self._escape(tensor, result=result, name=subject and subject.name, line=backward_pass.call.line)
                return

    def report(self, completed: bool) -> None:
        for call, output in self._outputs if completed else ():
            if not self._escaped and _has_nan(output) and self._counts(output):
                self._escape(output, result="output", name=call.op, line=call.line)

    def _counts(self, tensor: Tensor) -> bool:
        return True

    def _escape(self, tensor: Tensor, **where: Any) -> None:
        self._escaped = True
        journal.emit("non-finite", **where)


class NonFiniteTrace(NonFiniteWatch):
    """Marks each piece of memory that holds a NaN or a computed Inf with the op where that began."""

    def __init__(self) -> None:
        super().__init__()
        self._origins: WeakKeyDictionary[Storage, dict[str, Any]] = WeakKeyDictionary()
        state.on_primitive, state.on_call = self._after_primitive, self._after_call

    def _after_primitive(self, name: str, inputs: Sequence[Any], out: Tensor) -> None:
        if self._escaped or _is_finite(out):
            return
        tensors = [each for each in inputs if type(each) is Tensor and not _is_finite(each)]
        marked = sorted((each for each in tensors if each.storage in self._origins), key=_has_nan, reverse=True)
        written_in = any(isinstance(each, float) and not math.isfinite(each) for each in inputs)
        if marked:
            self._origins[out.storage] = self._origins[marked[0].storage]
        elif _has_nan(out) or not (tensors or written_in):
            self._origins[out.storage] = self._origin(state.call, inputs, out, given=any(map(_has_nan, tensors)))

    def _after_call(self, call: Call, inputs: list[Tensor], result: Any) -> None:
        """Catches values that come in from NumPy, which no primitive made."""
        if type(result) is not Tensor or result.storage in self._origins or self._escaped:
            return
        if _has_nan(result) or (call.scope is not None and not inputs and result.size > 1 and not _is_finite(result)):
            self._origins[result.storage] = self._origin(call, (), result, given=True)

    @staticmethod
    def _origin(call: Call | None, inputs: Sequence[Any], out: Tensor, given: bool) -> dict[str, Any]:
        values = to_host(out.data).astype(np.float64)
        bad = np.isnan(values) if np.isnan(values).any() else np.isinf(values)
        index = tuple(int(each) for each in np.unravel_index(int(bad.argmax()), values.shape))
        operands = []
        for each in inputs:
            array = to_host(each.data) if type(each) is Tensor else np.asarray(each)
            if array.dtype != bool and array.ndim <= values.ndim:
                fits = all(size in (1, full) for size, full in zip(array.shape[::-1], values.shape[::-1]))
                operands += [number(float(np.broadcast_to(array, values.shape)[index]))] if fits else []
        return {
            "op": "backward" if call is None else call.op,
            "line": program.current_line() if call is None else call.line,
            "stage": "given" if given else "backward" if call is not None and call.order else "forward",
            "value": number(float(values[index])),
            "index": index,
            "count": int(bad.sum()),
            "operands": operands,
        }

    def _counts(self, tensor: Tensor) -> bool:
        """An Inf that the program wrote in itself, and that nothing turned into NaN, is meant."""
        return tensor.storage in self._origins or _has_nan(tensor)

    def _escape(self, tensor: Tensor, **where: Any) -> None:
        super()._escape(tensor, **where)
        if tensor.storage in self._origins:
            journal.emit("non-finite-origin", **self._origins[tensor.storage])
