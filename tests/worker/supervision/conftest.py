import pytest

from tests.worker.supervision.support import has_card, open_target, real_interpreters

# test_gpu_profile.py and test_real_runtimes.py say so when there is no card, or no real framework.
TARGETS = ["cpu", "thread-at-fork", "gpu-profile", *(["gpu"] if has_card() else []), *real_interpreters()]


@pytest.fixture(scope="module", params=TARGETS)
def confined(request, tmp_path_factory):
    """Runs source text on each kind of sandbox in turn."""
    with open_target(request.param, tmp_path_factory.mktemp("data")) as target:
        yield target


@pytest.fixture(scope="module")
def cpu(tmp_path_factory):
    with open_target("cpu", tmp_path_factory.mktemp("data")) as target:
        yield target
