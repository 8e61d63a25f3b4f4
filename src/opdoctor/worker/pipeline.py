"""One whole job: from a request to its report."""

from opdoctor.worker.contract import JobRequest, Report
from opdoctor.worker.examine import examine
from opdoctor.worker.findings import summary_of, verdict_of, worst_first
from opdoctor.worker.runs import Runner


def answer(request: JobRequest, runner: Runner) -> Report:
    code = request.code or request.text or ""
    language = request.language or "en"
    found = examine(
        code, request.environment, runner, runtime=request.runtime, fix=request.fix, compare=request.compare
    )
    lines = code.split("\n")
    return Report(
        verdict=verdict_of(found.findings),
        summary=summary_of(found.findings)[language],
        language=language,
        environment=request.environment,
        ran_on=found.ran_on,
        stdout=found.stdout,
        stderr=found.stderr,
        error=found.error,
        gradients=found.gradients,
        graph=found.graph,
        checks=found.checks,
        diagnoses=[finding.worded(language, lines) for finding in worst_first(found.findings)],
        fix=found.fix,
        comparison=found.comparison,
    )
