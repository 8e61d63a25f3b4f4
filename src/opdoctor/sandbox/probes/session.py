"""Runs the probes on each captured op, and reports what they found."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from opdoctor.sandbox import accidents, ending, journal, program
from opdoctor.sandbox.probes import evidence
from opdoctor.sandbox.probes.adapter import Adapter
from opdoctor.sandbox.probes.agreement import APPROXIMATE, EXACT, Comparison, Disagreement, compare
from opdoctor.sandbox.probes.capture import Capture, Captures
from opdoctor.sandbox.probes.differences import Outcome
from opdoctor.sandbox.probes.interference import disturbed_input
from opdoctor.sandbox.probes.patterns import pattern_of
from opdoctor.sandbox.probes.second_order import check_second_order
from opdoctor.sandbox.probes.subject import OpFailed, OutOfBudget, Point, Subject
from opdoctor.sandbox.probes.surrogates import Surrogates
from opdoctor.sandbox.probes.traits import traits_of
from opdoctor.sandbox.probes.variations import Variations
from opdoctor.sandbox.trouble import fault_of

# Beyond this size the second order is checked only if the program takes one.
_LARGEST_FOR_EXTRAS = 100_000


class _Discard(io.TextIOBase):
    def write(self, text: str) -> int:
        return len(text)


def probe_all(captures: Captures, adapter: Adapter) -> None:
    by_op = captures.by_op()
    for name in by_op:
        journal.emit("op-seen", op=name)
    # What an op prints on its hundredth call is no part of the program's output.
    with contextlib.redirect_stdout(_Discard()), contextlib.redirect_stderr(_Discard()):
        for calls in by_op.values():
            asks_more = [each for each in calls if each.second_order_asked]
            for capture in calls:
                if not _OpCheck(capture, adapter).run(with_extras=capture is (asks_more or calls)[0]):
                    break


class _OpCheck:
    def __init__(self, capture: Capture, adapter: Adapter) -> None:
        self.capture = capture
        self.adapter = adapter
        self.subject = Subject(capture, adapter)
        self.traits = traits_of(capture)
        self.variations = Variations(self.subject, self.traits)
        self.met_kinks = False

    def _emit(self, kind: str, **details: Any) -> None:
        lines = {
            "call_line": self.capture.line,
            "forward_line": program.definition_line(self.capture.forward),
            "backward_line": program.definition_line(self.capture.backward),
        }
        journal.note(kind, op=self.capture.name, **{**lines, **details})

    def _record(self, check: str, outcome: str, reason: str | None = None, **details: Any) -> None:
        self._emit("check", check=check, outcome=outcome, reason=reason, **details)

    def run(self, with_extras: bool) -> bool:
        """False if the op is faulty, so that its other calls need no checking."""
        if self.capture.backward is None and not self.capture.assumed:
            self._record("gradient", "skipped", "no-backward")
            return True
        try:
            outcome = self._first_order()
        except OutOfBudget:
            self._record("gradient", "skipped", "budget")
            return True
        except OpFailed as failure:
            self._report_failure(failure)
            return True
        if outcome in ("passed", "surrogate") and with_extras:
            self._second_call()
        if outcome == "passed" and with_extras:
            self._second_order()
        return outcome != "failed"

    def _at_own_point(self) -> Comparison | str:
        """A string is the reason why the gradient cannot be checked."""
        subject = self.subject
        first, second = subject.forward(subject.point), subject.forward(subject.point)
        pairs = [(a, b) for a, b in zip(first, second) if a is not None and b is not None]
        if not pairs or not subject.positions:
            return "nothing-differentiable"
        if not all(np.array_equal(a, b, equal_nan=True) for a, b in pairs):
            return "unrepeatable"
        return compare(subject, subject.point, EXACT if subject.in_float64 and not self.traits.loops else APPROXIMATE)

    def _first_order(self) -> str:
        try:
            own = self._at_own_point()
        except OpFailed:
            # The op may insist on the types that the program gave it.
            self.subject = Subject(self.capture, self.adapter, in_float64=False)
            self.variations = Variations(self.subject, self.traits)
            own = self._at_own_point()
        if isinstance(own, str):
            self._record("gradient", "skipped", own)
            return "skipped"
        subject = self.subject
        found, agreed, self.met_kinks = own.disagreements, set(own.agreed), own.met_kinks
        if own.met_kinks or (not found and len(agreed) < len(subject.positions)):
            nearby = self._try(self.variations.nearby(), "nearby")
            found, agreed = nearby.disagreements or found, agreed | nearby.agreed
        if not found:
            for variation, point in self.variations.all():
                elsewhere = self._try(point, variation)
                found, agreed = elsewhere.disagreements, agreed | elsewhere.agreed
                if found:
                    break
        if found:
            return self._report(found)
        unsettled = [self.subject.name_of(each) for each in self.subject.positions if each not in agreed]
        if unsettled:
            self._record("gradient", "skipped", "unsettled", detail=unsettled[0])
            return "skipped"
        self._record("gradient", "passed", met_kinks=self.met_kinks)
        return "passed"

    def _try(self, point: Point, variation: str) -> Comparison:
        """An op may refuse inputs that we made up, and is held to a looser standard on them."""
        strict = variation == "nearby" and self.subject.in_float64 and not self.traits.loops
        try:
            comparison = compare(self.subject, point, EXACT if strict else APPROXIMATE)
        except OpFailed:
            return Comparison()
        for each in comparison.disagreements:
            each.variation = variation
        return comparison

    def _report(self, found: Sequence[Disagreement]) -> str:
        subject, outcome = self.subject, "surrogate"
        surrogates = Surrogates(subject, self.variations, found)
        for each in found:
            pattern = pattern_of(subject, each)
            name = pattern["name"] if pattern else None
            kind = surrogates.kind_of(each, name)
            where = {"input": subject.name_of(each.position), **self.adapter.blame(subject, each, kind or name)}
            if kind is not None:
                self._emit("surrogate", step=kind, pattern=pattern, **where, **evidence.described(each))
                continue
            outcome = "failed"
            if each.returned_none:
                line = where.get("return_line") or program.definition_line(self.capture.backward)
                self._emit("fault", cause="none-gradient", input=where["input"], line=line)
            else:
                self._emit("mismatch", pattern=pattern, **where, **evidence.described(each))
        self._record(
            "gradient", "failed" if outcome == "failed" else "passed", None if outcome == "failed" else outcome
        )
        return outcome

    def _report_failure(self, failure: OpFailed) -> None:
        """A backward that the program never ran fails here for the first time, and that is its own fault."""
        error = failure.error
        fatal = fault_of(error)
        faults = [fact for fact in failure.facts if fact["kind"] == "fault"] + ([fatal] if fatal else [])
        gaps = [fact for fact in failure.facts if fact["kind"] == "not-emulated"]
        if not self.capture.backward_ran and ending.fatal_error is None:
            for fault in faults:
                journal.note("fault", **{name: value for name, value in fault.items() if name != "kind"})
            for gap in gaps:
                journal.note("not-emulated", **{name: value for name, value in gap.items() if name != "kind"})
        frames = ending.user_frames(error) if error is not None and not accidents.is_ours(error) else []
        self._record(
            "gradient", "skipped", "raised", detail=str(failure)[:300], line=frames[-1].lineno if frames else None
        )

    def _second_call(self) -> None:
        other_point = self.variations.nearby(amount=0.9) if self.traits.loops else self.variations.spread(1)
        try:
            position = disturbed_input(self.subject, other_point)
        except (OpFailed, OutOfBudget):
            self._record("second-call", "skipped", "raised")
            return
        self._record("second-call", "passed" if position is None else "failed")
        if position is not None:
            self._emit("interference", input=self.subject.name_of(position))

    def _second_order(self) -> None:
        asked = self.capture.second_order_asked
        if not asked and self.subject.size > _LARGEST_FOR_EXTRAS:
            return
        try:
            result = check_second_order(self.subject, self.variations.nearby())
        except (OpFailed, OutOfBudget) as failure:
            self._record("second-order", "skipped", "raised", detail=str(failure)[:300], asked=asked)
            return
        if result.outcome is Outcome.DIFFERS:
            self._record("second-order", "failed", asked=asked)
            self._emit(
                "second-order-mismatch",
                input=None if result.position is None else self.subject.name_of(result.position),
                asked=asked,
                actual=result.actual,
                expected=result.expected,
                **self.adapter.blame_constant(self.subject),
            )
        elif result.outcome is Outcome.AGREES:
            self._record("second-order", "passed", asked=asked)
        else:
            self._record("second-order", "skipped", "unsettled", asked=asked)
