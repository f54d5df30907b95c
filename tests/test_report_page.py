"""The HTML report, in headless Chromium."""

import shutil

import pytest

from ctxbudget.cli import main
from tests.support.logs import HOSTILE, write_log

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PAINTED = """[...document.querySelectorAll('canvas')].map(canvas =>
    canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data.filter(Boolean).length)"""


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
@pytest.mark.parametrize("width", [1200, 380])
def test_the_page_draws_itself_offline_and_keeps_names_as_text(tmp_path, width):
    write_log(tmp_path / "calls.jsonl")
    report = tmp_path / "report.html"
    assert main(["report", str(tmp_path / "calls.jsonl"), "--html", str(report)]) == 0
    problems, requests = [], []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text) if message.type == "error" else None)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())
        assert page.locator("h2").first.inner_text() == "Is the budget holding?"
        assert [pixels > 5000 for pixels in page.evaluate(PAINTED)] == [True] * 3
        assert HOSTILE in page.locator("main").text_content()
        assert page.evaluate("[window.owned, document.images.length]") == [None, 0]
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert (problems, requests) == ([], [report.as_uri()])
