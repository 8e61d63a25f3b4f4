"""Which workers should get a job. Workers that offer the same things share one queue."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import BaseModel, computed_field

from opdoctor.worker.contract import JobRequest

_IMPORT = re.compile(r"\b(?:import|from)[ \t]+(paddle|mindspore|torch)\b")
_RELEASE = re.compile(r"\d+(?:\.\d+){0,2}")
# A job that arrives while no worker is alive waits here, and is moved if other workers come first.
DEFAULT_QUEUE = "opdoctor.cpu"


class Offer(BaseModel):
    """What a worker advertises."""

    worker: str
    device: Literal["cpu", "gpu"]
    runtimes: list[str] = []
    limits: dict[str, int | float] = {}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def queue(self) -> str:
        return "+".join([f"opdoctor.{self.device}", *sorted(self.runtimes)])


@dataclass(frozen=True)
class LiveWorker:
    offer: Offer
    open_jobs_in_queue: int = 0


class Needs(BaseModel):
    """The part of a request that routing looks at."""

    gpu: bool = False
    real: Literal["unused", "preferred", "required", "all"] = "unused"
    framework: str | None = None
    version: str | None = None

    @classmethod
    def of(cls, request: JobRequest) -> Self:
        stated = request.environment
        needs = cls(
            gpu=stated.device == "gpu",
            framework=stated.framework or _imported_framework(request.code or request.text or ""),
            version=stated.version,
        )
        if request.runtime == "real":
            needs.real = "required"
        elif request.compare:
            needs.real = "all"
        elif request.runtime == "auto":
            needs.real = "preferred"
        return needs

    def met_by(self, runtime: str) -> bool:
        framework, _, version = runtime.partition("-")
        wanted = _release(self.version) if self.real != "all" else []
        return self.framework in (None, framework) and _release(version)[: len(wanted)] == wanted


class NoSuchRuntimeError(Exception):
    def __init__(self, needs: Needs, on_offer: Sequence[str]) -> None:
        wanted = " ".join(filter(None, [needs.framework or "framework", needs.version]))
        super().__init__(
            f"no live worker has a real {wanted}; on offer: {', '.join(on_offer) or 'none'}. "
            'Use `runtime: "auto"`, or ask the operator to install it with `opdoctor env add`.'
        )
        self.on_offer = list(on_offer)


def runtimes_on_offer(workers: Iterable[LiveWorker]) -> list[str]:
    return sorted({runtime for worker in workers for runtime in worker.offer.runtimes})


def choose_queue(needs: Needs, workers: Sequence[LiveWorker]) -> str:
    able = [worker for worker in workers if needs.real != "required" or any(map(needs.met_by, worker.offer.runtimes))]
    if not able and needs.real == "required":
        raise NoSuchRuntimeError(needs, runtimes_on_offer(workers))
    if not able:
        return DEFAULT_QUEUE
    headcount = Counter(worker.offer.queue for worker in able)

    def merit(worker: LiveWorker) -> tuple[int, bool, bool, float]:
        matching = sum(map(needs.met_by, worker.offer.runtimes))
        return (
            matching if needs.real == "all" else 0,
            (worker.offer.device == "gpu") == needs.gpu,
            needs.real == "preferred" and needs.framework is not None and matching > 0,
            -worker.open_jobs_in_queue / headcount[worker.offer.queue],
        )

    return max(able, key=merit).offer.queue


def _imported_framework(source: str) -> str | None:
    """A program that imports two frameworks could be about either, so it names none."""
    imported = set(_IMPORT.findall(source))
    return imported.pop() if len(imported) == 1 else None


def _release(version: str | None) -> list[str]:
    found = _RELEASE.search(version or "")
    return found.group().split(".") if found else []
