import textwrap

import pytest


@pytest.fixture(scope="session")
def runner():
    # Imported here so that the engine's and the confinement's tests need no more than NumPy and pytest.
    from opdoctor.worker.supervision.sandbox import Sandbox

    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def check(runner):
    """Runs a program through the whole pipeline, in a real sandbox, and returns its report."""
    from opdoctor.worker.contract import JobRequest
    from opdoctor.worker.pipeline import answer

    def report_on(code, *, fix=False, language=None, **environment):
        code = textwrap.dedent(code).lstrip("\n")
        return answer(JobRequest(code=code, fix=fix, language=language, environment=environment), runner)

    return report_on
