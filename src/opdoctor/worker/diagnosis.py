"""One confined run of one program, and what the rules make of it."""

from dataclasses import dataclass
from typing import Any

from opdoctor.sandbox.profiles import store
from opdoctor.worker.contract import Environment, RanOn, Verdict
from opdoctor.worker.facts import Facts
from opdoctor.worker.findings import Finding, verdict_of
from opdoctor.worker.rules.unsupported_in_environment import AbsentName
from opdoctor.worker.ruling.apply import apply_rules
from opdoctor.worker.ruling.rule import CheckResult
from opdoctor.worker.runs import Runner, RunOutcome
from opdoctor.worker.source import Source


@dataclass(frozen=True)
class Diagnosed:
    facts: Facts
    findings: list[Finding]
    checks: list[CheckResult]

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.findings)


def observe(code: str, environment: Environment, runner: Runner, real: str | None = None, **options: Any) -> Facts:
    """Run on the engine, or on the real runtime named `real`. `options` go into the order, and may set `version`."""
    order = {"code": code, **environment.model_dump(), **options}
    version = order["version"] if real is None else real.partition("-")[2]
    profile = None if environment.framework is None else store.resolve(environment.framework, version)
    if real is None:
        ran_on = RanOn(runtime="builtin", profile=profile.name if profile else None, device=runner.device)
    else:
        ran_on = RanOn(runtime="real", profile=real, device="cpu")

    def run(more: dict[str, Any]) -> RunOutcome:
        return runner.run({**order, **more}, real)

    return Facts(run({}), Source(code), environment, profile, ran_on, run)


def diagnose(code: str, environment: Environment, runner: Runner, real: str | None = None, **options: Any) -> Diagnosed:
    facts = observe(code, environment, runner, real, **options)
    if real is None and environment.version is None and (version := _version_written_for(facts)):
        facts = observe(code, environment, runner, **{**options, "version": version})
    return Diagnosed(facts, *apply_rules(facts))


def _version_written_for(facts: Facts) -> str | None:
    """The newest version that has all the names which the newest of all turned out to lack."""
    if facts.profile is None or not facts.of(AbsentName):
        return None
    framework = facts.profile.framework
    having = [set(store.versions_with(framework, absent.name)) for absent in facts.of(AbsentName)]
    return next((each for each in reversed(store.versions(framework)) if all(each in has for has in having)), None)
