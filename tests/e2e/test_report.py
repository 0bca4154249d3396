"""The report in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support import noisy

pytestmark = pytest.mark.e2e
HOSTILE = "<script>alert(1)</script>"
NO_NETWORK = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def test_the_report_is_self_contained_and_keeps_names_as_text(cli, source, tmp_path):
    def rows(count, seed):
        table = noisy(count, seed).replace({"g": {"b": HOSTILE}})
        return table.assign(shop=table.id % 100_000, private="row-level secret", rare=table.id < 3)

    inputs = {
        "calibration": source("cal", rows(3000, 0)),
        "evaluation": source("new", rows(3000, 1)),
    }
    settings = {"group_by": "rare", "segments": ["g", "shop"], "discover": ["g"]}
    assert cli("run", "--run-id", "1", inputs=inputs, **settings).code == 0
    inputs["evaluation"] = source("more", rows(100_000, 2))
    assert cli("evaluate", "--run-id", "2", inputs=inputs, **settings).code == 0
    page_file = tmp_path / "report.html"
    assert cli("report", "--html", page_file).code == 0
    assert page_file.stat().st_size < 200_000
    assert "row-level secret" not in page_file.read_text()

    trouble, requests = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=NO_NETWORK
        )
        page = browser.new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda happened: trouble.append(happened))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(page_file.as_uri())
        assert f"g = {HOSTILE}" in page.inner_text(".worst-segment")
        assert HOSTILE in page.inner_text("#discoveries")
        assert "25 of 100,000 segments" in page.inner_text("#segments")
        assert "rare = true" in page.inner_text("#small-groups")
        assert page.locator("script").count() == 0
        assert page.locator(".whisker.under circle").first.is_visible()
        assert page.locator("#trend circle").count() == 4
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert (trouble, requests) == ([], [page_file.as_uri()])
