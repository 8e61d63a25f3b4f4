"""The diagnosis of a program on a real runtime."""

from dataclasses import replace

from opdoctor.worker.contract import Environment, Severity, Verdict
from opdoctor.worker.diagnosis import Diagnosed, diagnose
from opdoctor.worker.findings import Finding, worst_first
from opdoctor.worker.real import second_opinion
from opdoctor.worker.real.choice import version_of
from opdoctor.worker.real.endings import reworded
from opdoctor.worker.real.facts import Compiled, MovedToCpu
from opdoctor.worker.real.observing import observe_real
from opdoctor.worker.real.starving import starved
from opdoctor.worker.ruling.apply import apply_rules
from opdoctor.worker.runs import Runner
from opdoctor.worker.wording import Message

_MOVED = Message(
    "The program asks for `{device}`; real frameworks run on the CPU here, so it did too.",
    "程序要求使用 `{device}`；真实框架在这里只使用 CPU，因此程序也在 CPU 上运行。",
)
_PROBED_EAGERLY = Message(
    "The program ran compiled, as written. Its ops were checked in a second run, in PyNative mode.",
    "程序按原样以编译方式运行；其中的算子是在第二次以 PyNative 模式运行时检查的。",
)


def diagnose_alone(code: str, environment: Environment, runner: Runner, runtime: str) -> Diagnosed:
    """From the real framework only."""
    facts = observe_real(code, environment, runner, runtime)
    findings, checks = apply_rules(facts)
    findings = reworded(facts, findings)
    if not any(finding.verdict is Verdict.FAULTY for finding in findings):
        findings += starved(facts)
    notes = [(_MOVED(device=moved.device), moved.line) for moved in facts.of(MovedToCpu)[:1]]
    notes += [(_PROBED_EAGERLY, None)] if facts.of(Compiled) and checks else []
    findings += [Finding("input-repaired", Severity.INFO, message, line=line) for message, line in notes]
    return Diagnosed(facts, worst_first(findings), checks)


def diagnose_real(engine: Diagnosed, runner: Runner, runtime: str) -> Diagnosed:
    """Of the program that `engine` ran, which need not have been as this version."""
    code, environment = engine.facts.source.code, engine.facts.environment
    real = diagnose_alone(code, environment, runner, runtime)
    if environment.version != version_of(runtime):
        engine = diagnose(code, real.facts.environment, runner)
    follows = second_opinion.ends_alike(real.facts, engine)
    result = second_opinion.merged(real, engine) if follows else real
    checks = result.checks + second_opinion.engine_checks(real, engine if follows else None)
    return replace(result, findings=worst_first(result.findings), checks=checks)
