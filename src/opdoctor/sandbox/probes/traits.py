"""What the code of an op's forward says about the inputs that it is meant for. Names and comments play no part."""

from __future__ import annotations

import dis
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from opdoctor.sandbox import program
from opdoctor.sandbox.probes.capture import Capture

_LARGEST_GUARD = 1e-3
_LARGEST_THRESHOLD = 1e3
_LOOPS = {
    dis.opmap[name] for name in dis.opmap if name == "FOR_ITER" or "JUMP_BACKWARD" in name or "BACKWARD_IF" in name
}


@dataclass(frozen=True)
class Traits:
    # It may be a solver, which is only as exact as it has converged, and converges only on suitable inputs.
    loops: bool
    # It has a tiny constant, of the kind that keeps inputs off the edge of a domain.
    guards_domain: bool
    # Numbers at which it may change branch.
    thresholds: list[float]


def traits_of(capture: Capture) -> Traits:
    codes = list(_reachable(program.code_of(capture.forward), capture.owner, set()))
    numbers = [*capture.settings, *(getattr(capture.forward, "__defaults__", None) or ())]
    for code in codes:
        numbers += code.co_consts
        numbers += [value for name in code.co_names for value in _named(name, capture.owner)]
    numbers += [each.values.item() for each in capture.inputs if each.values.size == 1 and not each.needs_gradient]
    sizes = sorted({abs(float(each)) for each in numbers if type(each) in (int, float) and abs(each) < 1e300})
    uses_limits = any(name in ("finfo", "eps", "tiny") for code in codes for name in code.co_names)
    return Traits(
        loops=any(not _LOOPS.isdisjoint(code.co_code[::2]) for code in codes),
        guards_domain=uses_limits or any(0 < size <= _LARGEST_GUARD for size in sizes),
        thresholds=[size for size in sizes if _LARGEST_GUARD < size <= _LARGEST_THRESHOLD],
    )


def _named(name: str, owner: Any) -> list[Any]:
    namespaces = [vars(program.module), getattr(owner, "__dict__", {}), vars(type(owner))]
    return [namespace[name] for namespace in namespaces if name in namespace]


def _reachable(code: types.CodeType | None, owner: Any, seen: set[types.CodeType]) -> Iterator[types.CodeType]:
    """`code`, and that of the user's functions which it names."""
    if code is None or code in seen:
        return
    seen.add(code)
    yield code
    inner = [each for each in code.co_consts if isinstance(each, types.CodeType)]
    functions = (types.FunctionType, staticmethod, classmethod)
    named = [value for name in code.co_names for value in _named(name, owner) if isinstance(value, functions)]
    for other in [*inner, *map(program.code_of, named)]:
        yield from _reachable(other, owner, seen)
