"""The report and the real MLflow UI, in headless Chromium."""

import base64
import re
import shutil
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import Candidate, models
from harness.core.formatting import figure
from tests.support import LINEAR, TREES, free_port, make_table, noisy_truth, require, serving

HOSTILE = "<img src=x onerror=alert(1)> o'\"brien $a_b$ *x*"


@pytest.fixture(scope="module")
def browser():
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require(shutil.which("chromium"), "Chromium"), args=quiet)


@pytest.fixture
def page(browser):
    """Records what goes wrong, and lets nothing leave this machine."""
    page = browser.new_page(viewport={"width": 2000, "height": 1000})
    page.faults, page.requests = [], []
    page.on("console", lambda message: message.type == "error" and page.faults.append(message.text))
    page.on("pageerror", lambda error: page.faults.append(str(error)))
    page.on("dialog", lambda dialog: pytest.fail("a name ran as a script"))
    page.on("request", lambda request: page.requests.append(request.url))
    page.route(re.compile(r"^https?://(?!127\.0\.0\.1[:/])"), lambda route: route.abort())
    yield page
    page.close()


@pytest.fixture(scope="module")
def reviewed(new_workspace):
    table = make_table().rename(columns={"y": "<b>y</b>"}).assign(place=["</svg><script>", "$x$"] * 600)
    workspace = new_workspace(table, "<b>y</b>", environment="place")
    workspace.vet(LINEAR, name=HOSTILE)
    workspace.vet(TREES, "logistic_base")
    return workspace


def open_report(page, workspace):
    """Returns the text in its figures."""
    address = workspace.report().as_uri()
    page.goto(address)
    assert not page.faults and [url for url in page.requests if not url.startswith("data:")] == [address]
    images = page.locator("img").all()
    assert len(images) == 7 and all(image.evaluate("image => image.naturalWidth") > 300 for image in images)
    drawn = (base64.b64decode(image.get_attribute("src").partition(",")[2]) for image in images)
    return " ".join(text for svg in drawn for text in ElementTree.fromstring(svg).itertext())


def test_the_report_needs_no_network_and_shows_names_as_text(page, reviewed):
    drawn = open_report(page, reviewed)
    assert page.locator("h1").inner_text() == "Stack for <b>y</b>"
    assert page.locator("td", has_text=HOSTILE).count() >= 2 and not page.locator("script, b").count()
    assert "</svg><script>" in drawn and "$x$" in drawn and HOSTILE[:15] in drawn
    assert figure(reviewed.status(adjusted=True).assessment.adjusted) in page.locator(".lead").inner_text()
    assert "<img" not in reviewed.status()._repr_html_() and "<b>" not in reviewed._repr_html_()


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_the_report_for_other_tasks(task, page, new_workspace):
    workspace = new_workspace(make_table(task=task))
    workspace.vet(TREES, Candidate(models.ExtraTrees(n_estimators=20)), "xgboost_base")
    assert ("mid" in open_report(page, workspace)) == (task == "multiclass")


def test_the_report_keeps_its_size_with_many_candidates(page, workspace):
    y = make_table()["y"]
    workspace.vet(make_table()[["id"]].assign(**{f"m{seed}": noisy_truth(y, 0.3, seed) for seed in range(60)}))
    open_report(page, workspace)
    assert "40 of 60" in page.inner_text("body")
    assert max(image.bounding_box()["height"] for image in page.locator("img").all()) < 1100


def test_the_mlflow_ui_reads_without_clicking(page, reviewed):
    hostile, accepted, rejected = reviewed.status().attempts
    address, *_ = reviewed.ui_command(port := free_port())
    with serving(["harness", "ui", "--port", port], f"http://127.0.0.1:{port}/health", reviewed.root):
        page.goto(address.partition("/runs")[0])  # as from a bare `mlflow ui`
        assert address.endswith(page.get_by_role("link", name="Open the table of verdicts").get_attribute("href"))
        page.goto(address)
        for attempt in (accepted, rejected):
            name = page.locator(".ag-row", has_text=attempt.candidate).first
            expect(name).to_be_visible(timeout=60_000)
            cells = " ".join(page.locator(f".ag-row[row-index='{name.get_attribute('row-index')}']").all_inner_texts())
            assert all(text in cells for text in (attempt.outcome, attempt.family, str(attempt.score)[:5]))
        expect(page.get_by_text(HOSTILE).first).to_be_attached()
        page.goto(reviewed.link(rejected.run_id).replace(":5000", f":{port}"))
        expect(page.get_by_text(f"Nearest member: {HOSTILE}, rho")).to_be_visible(timeout=60_000)
        expect(page.get_by_text(rejected.sentence)).to_be_visible()
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("verdict.svg").first.click()
        expect(page.get_by_role("img", name="verdict.svg")).to_be_visible(timeout=30_000)
    assert not page.locator("img[src=x]").count()
