"""The report, in a real browser."""

import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest
from command_line import run
from named_traces import write_trace

import jaxmodel as jm
from jaxmodel.reports.page.what_if import MOST_STUDIED, representatives

MARKUP = "</script><img src=x onerror=alert(1)><a href='//x'>"
FORMULA = "=1+1"
OFFLINE = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("needs Chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE.split())


@pytest.fixture
def visit(browser):
    """Opens a page. The test fails on any console message, error, dialog or request."""
    page, trouble = browser.new_page(offline=True, viewport={"width": 1300, "height": 900}), []
    page.set_default_timeout(120_000)
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda item: trouble.append(item))
    page.on("request", lambda request: request.url.startswith(("file:", "blob:")) or trouble.append(request.url))
    yield lambda path: page.goto(path.as_uri()) and page
    page.close()
    assert trouble == []


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    for launch, (name, loads) in enumerate(
        [("_Z5saxpyfPKfPfi", 60), (MARKUP, 20), (FORMULA, 2), ("_Z5saxpyfPKfPfi", 8)], 1
    ):
        write_trace(folder / "<b>app", name, launch, loads)
    (folder / "m.csv").write_text(f'kernel,cycles\nsaxpy,30000\nsaxpy,9000\n"{MARKUP}",20000\n<i>ghost,5\n')
    options = ["--gpu", "a100", "--gpu", "h100", "--measured", folder / "m.csv", "--title", "<i>study"]
    result = run("report", folder / "<b>app", *options, "-o", folder / "page.html")
    assert result.code == 0, result.err
    return folder


def column(page, table, number):
    return page.locator(f"#{table} tbody td:nth-child({number})").all_inner_texts()


def test_every_chart_is_drawn_with_the_models_figures(visit, folder):
    page = visit(folder / "page.html")
    marks = page.evaluate("""() => Object.fromEntries([...document.querySelectorAll(".chart")].map(
        (chart) => [chart.id, chart.querySelectorAll(".bars .point, .scatterlayer path").length]))""")
    assert len(marks) == 18 and all(marks.values()), marks
    profile, gpu = jm.profile(folder / "<b>app"), jm.gpu("a100")
    assert column(page, "gpus", 4)[0] == f"{float(jm.predict(profile, gpu).cycles.sum()):,.0f}"
    for position, curve in enumerate(page.evaluate("data.gpus[0].curves")):
        drawn = page.evaluate(f"document.getElementById('curve-{position}').data[0].y")
        changed = gpu.set({curve["key"]: np.array(gpu[curve["key"]] * curve["factors"][-1])})
        assert drawn[-1] == pytest.approx(float(jm.predict(profile, changed).seconds.sum()), rel=1e-3)
    page.locator("#curve-0 .nsewdrag").hover(force=True)
    assert "108: " in page.text_content("#curve-0 .hoverlayer")
    assert "LDG.E" in column(page, "instructions", 2)
    assert "3 measured" in page.inner_text("#measured .verdict")


def test_controls(visit, folder):
    page = visit(folder / "page.html")
    assert column(page, "launches", 1) == ["1", "2", "4", "3"]
    page.click("#launches th >> text=id")
    assert column(page, "launches", 1) == ["4", "3", "2", "1"]
    page.fill("#filter", "SAXPY")
    page.click("#launches tbody tr")
    assert page.inner_text("#launch-name").startswith("saxpy, launch 4")
    page.select_option("#gpu", "h100")
    assert page.inner_text("#launch-name").endswith("on h100")
    page.select_option("#grouping", "kernels")
    assert column(page, "launches", 1) == ["2"]
    whole = page.evaluate("document.getElementById('curve-0').data[0].y[0]")
    page.select_option("#scope", "launch")
    assert page.evaluate("document.getElementById('curve-0').data[0].y[0]") < whole / 2


def test_names_stay_text_and_paths_stay_home(visit, folder):
    page = visit(folder / "page.html")
    page.click("#launches tbody tr >> nth=1")
    assert page.inner_text("h1") == "<i>study"
    assert MARKUP in page.inner_text("#launch-facts") and "<b>app/kernel-2" in page.inner_text("#launch-facts")
    assert page.locator("main img, main a, main i").count() == 0
    assert str(folder) not in (folder / "page.html").read_text(encoding="utf-8")
    with page.expect_download() as download:
        page.click("#download")
    rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert len(rows) == 8 and rows[2]["kernel"] == "'" + FORMULA


def test_five_thousand_launches(visit, folder):
    many = jm.profile(folder / "<b>app").take(np.arange(5000) % 4)
    kernels = tuple(replace(k, launch=replace(k.launch, id=i + 1)) for i, k in enumerate(many.kernels))
    page = visit(jm.report(replace(many, kernels=kernels), "a100", folder / "many.html"))
    assert (folder / "many.html").stat().st_size < 15e6
    page.click("#launches th >> text=id")
    page.click("#launches >> text=Next")
    assert column(page, "launches", 1) == [str(4985 - row) for row in range(15)]
    page.evaluate("choose(everyLaunch.find((launch) => !studyOf.has(launch)))")
    assert page.is_visible("#stack") and not page.is_visible("#sensitivity")
    page.click("#nearest")
    assert page.is_visible("#sensitivity")


def test_a_sample_of_launches_stands_for_their_time_and_covers_each_kernel():
    seconds = np.random.default_rng(0).lognormal(0, 2, 5000)
    seconds[0] = 1e-9
    kernels = [{"name": "rare" if i == 0 else f"k{i % 7}", "seconds": time} for i, time in enumerate(seconds)]
    indices, weights = representatives(kernels)
    assert len(indices) <= 2 * MOST_STUDIED and {0, seconds.argmax()} <= set(indices)
    assert weights @ seconds[indices] == pytest.approx(seconds.sum())
    assert (weights * seconds[indices])[indices % 7 == 3].sum() / seconds[3::7].sum() == pytest.approx(1, abs=0.1)
