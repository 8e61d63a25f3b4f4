import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.service import PATIENCE_SECONDS, running_service
from tests.static.browsing import Visit

BROWSERS = ("chromium", "chromium-browser")


@pytest.fixture(scope="session")
def site():
    with running_service() as service:
        yield service


# Playwright keeps an event loop running in this thread, which would break other tests if it outlived the module.
@pytest.fixture(scope="module")
def browser():
    executable = next(filter(None, map(shutil.which, BROWSERS)), None)
    if executable is None:
        if os.environ.get("OPDOCTOR_REQUIRE_BROWSER") == "1":
            pytest.fail("OPDOCTOR_REQUIRE_BROWSER is set, and there is no `chromium` on PATH")
        pytest.skip("the playground's tests need `chromium` on PATH")
    expect.set_options(timeout=PATIENCE_SECONDS * 1000 / 2)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def visit(browser, site):
    """Opens a page as a new visitor. Every test fails on a script error, a policy violation or an outside request."""
    visits = []

    def open_page(path="/", *, service=site, **options):
        visits.append(Visit(browser, service.url, **options))
        visits[-1].page.goto(path)
        return visits[-1].page

    yield open_page
    for each in visits:
        each.page.context.close()
    assert [complaint for each in visits for complaint in each.complaints] == []
