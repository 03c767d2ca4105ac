"""The report, in a real browser."""

import csv
import json
import re
import shutil
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from command_line import run
from named_traces import write_trace

import jaxmodel as jm
from jaxmodel.reports.page.what_if import MOST_STUDIED, representatives

MARKUP = "</script><img src=x onerror=alert(1)><a href='//x'>"
FORMULA = "=1+1"
LIBRARY = "sm90_xmma_gemm_f16f16_f16f32_f32_tn_n_tilesize128x128x64_warpgroupsize1x1x1_execute_kernel__5x_cublas"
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
    yield lambda path, address="": page.goto(path.as_uri() + address) and page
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


@pytest.fixture(scope="module")
def builds(folder):
    """Two builds of a kernel with lines, and a kernel with a long name whose short launches take the most time."""
    pytest.importorskip("llvmlite")
    arguments = ["zeros:float32:512x512", "zeros:float32:512x512", 512]
    traces = [
        jm.trace("example:transpose.cu", "transpose<float>", (16, 16), (32, 8), arguments, defines={"PAD": pad})
        for pad in (0, 1)
    ]
    write_trace(folder / "library", LIBRARY, 1, 1)
    profile = jm.profile([*traces, folder / "library"]).take([0, 1, *[2] * 8])
    kernels = tuple(replace(k, launch=replace(k.launch, id=i + 1)) for i, k in enumerate(profile.kernels))
    return replace(profile, kernels=kernels), jm.report(
        replace(profile, kernels=kernels), ["h100", "a100"], folder / "builds.html"
    )


def downloaded(page):
    with page.expect_download() as download:
        page.click("#download")
    return list(csv.DictReader(download.value.path().read_text().splitlines()))


def boxes(page, selector):
    """Those of the visible elements, from the top of the page."""
    script = "(all) => all.filter((e) => e.checkVisibility()).map((e) => e.getBoundingClientRect().toJSON())"
    return page.eval_on_selector_all(selector, script)


def overlap(a, b):
    return all(
        min(a[end], b[end]) - max(a[start], b[start]) > 1 for start, end in (("left", "right"), ("top", "bottom"))
    )


def resize(page, width):
    page.set_viewport_size({"width": width, "height": 900})
    page.wait_for_function("() => byId('stack').layout.width === byId('stack').clientWidth")


def column(page, table, number):
    return page.locator(f"#{table} tbody td:nth-child({number})").all_inner_texts()


def test_every_chart_is_drawn_with_the_models_figures(visit, folder):
    page = visit(folder / "page.html")
    marks = page.evaluate("""() => Object.fromEntries([...document.querySelectorAll(".chart")].filter(
        (chart) => chart.offsetParent).map(
        (chart) => [chart.id, chart.querySelectorAll(".bars .point, .scatterlayer path").length]))""")
    assert len(marks) == 19 and all(marks.values()), marks
    profile, gpu = jm.profile(folder / "<b>app"), jm.gpu("a100")
    assert column(page, "gpus", 5)[0] == f"{float(jm.predict(profile, gpu).cycles.sum()):,.0f}"
    page.select_option("#scope", "whole")
    curves = {curve["key"]: curve for curve in page.evaluate("data.gpus[0].curves")}
    keys = page.locator("#what-if .grid h3").all_inner_texts()
    for position, curve in enumerate(map(curves.get, keys)):
        drawn = page.evaluate(f"document.getElementById('curve-{position}').data[0].y")
        changed = gpu.set({curve["key"]: np.array(gpu[curve["key"]] * curve["factors"][-1])})
        assert drawn[-1] == pytest.approx(float(jm.predict(profile, changed).seconds.sum()), rel=1e-3)
    page.locator(f"#curve-{keys.index('sms')} .nsewdrag").hover(force=True)
    assert "108: " in page.text_content(f"#curve-{keys.index('sms')} .hoverlayer")
    assert "LDG.E" in column(page, "instructions", 2)
    assert "3 measured" in page.inner_text("#measured .verdict")


@pytest.mark.slow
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


def test_names_stay_text_and_paths_stay_home(visit, folder):
    page = visit(folder / "page.html")
    page.click("#launches tbody tr >> nth=1")
    assert page.inner_text("h1") == "<i>study"
    assert MARKUP in page.inner_text("#launch-facts") and "<b>app/kernel-2" in page.inner_text("#launch-facts")
    assert page.locator("main img, main a, main i").count() == 0
    assert str(folder) not in (folder / "page.html").read_text(encoding="utf-8")
    rows = downloaded(page)
    assert len(rows) == 8 and rows[2]["kernel"] == "'" + FORMULA


@pytest.mark.slow
def test_charts_keep_their_places_when_a_row_is_chosen_and_the_window_resized(visit, builds):
    page = visit(builds[1])
    page.click("#launches tbody tr")
    resize(page, 1280)
    assert page.eval_on_selector("#launches .scroll", "(table) => table.scrollWidth <= table.clientWidth")
    assert max(row["height"] for row in boxes(page, "#gpus tbody tr")) < 80
    for width in (800, 640, 360):
        resize(page, width)
        charts = boxes(page, ".chart .main-svg:first-child, #legend")
        assert len(charts) > 15 and not any(overlap(*pair) for pair in combinations(charts, 2))
        assert min(chart["height"] for chart in charts[2:]) > 200
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert boxes(page, "#by-kernel .nsewdrag")[0]["width"] > 0.55 * width
        assert boxes(page, "#launches th:has-text('bottleneck')")[0]["right"] <= width


@pytest.mark.slow
def test_keys_lead_through_the_table_and_on_to_the_what_if_values(visit, folder):
    page = visit(folder / "page.html")
    page.focus("#launches tbody tr")
    for key, row in (("Tab", 1), ("ArrowDown", 2), ("Shift+Tab", 1)):
        page.keyboard.press(key)
        assert page.evaluate("document.activeElement.sectionRowIndex") == row
    page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.id") == "launch-name"
    assert "launch 2:" in page.inner_text("#launch-name")
    profile, gpu = jm.profile(folder / "<b>app").take([1]), jm.gpu("a100")
    before, after = (float(jm.predict(profile, g).seconds[0]) for g in (gpu, gpu.set({"dram.bandwidth": "x0.25"})))
    row = page.locator("#what-if-values tr", has_text="dram.bandwidth").first.locator("td").all_inner_texts()
    assert row[1] == "a100" and float(row[3].removesuffix("%")) == pytest.approx(100 * (after / before - 1), abs=0.06)


@pytest.mark.slow
def test_the_address_holds_what_is_chosen(visit, folder):
    def shown():
        return (
            page.inner_text("#launch-name").split(":")[0],
            page.inner_text("#launch-name").split()[-1],
            page.input_value("#gpu"),
        )

    page = visit(folder / "page.html")
    page.click("#launches tbody tr >> nth=2")
    page.select_option("#gpu", "h100")
    page.click("nav >> text=What if")
    assert page.url.endswith("#kernel=saxpy&launch=2&gpu=h100")
    page.reload()
    assert shown() == ("saxpy, launch 4", "h100", "h100")
    for launch in ("saxpy, launch 4", "saxpy, launch 1"):
        page.go_back()
        page.wait_for_selector(f"#launch-name:has-text('{launch}'):has-text('on a100')")
        assert shown() == (launch, "a100", "a100")


@pytest.mark.slow
def test_what_if_curves_are_the_chosen_launchs_and_hold_its_bottleneck(visit, builds):
    page = visit(builds[1], "#kernel=transpose%3Cfloat%3E+%28%231%29")
    kernel = jm.summarize(builds[0], "h100").kernels[0]
    assert page.inner_text("#what-if-name") == "What if: transpose<float> (#1), launch 1"
    assert page.inner_text("#what-if h3") == kernel["bottleneck"]
    drawn = page.evaluate("byId('curve-0').data[0]")
    assert drawn["y"][drawn["x"].index(1)] == pytest.approx(kernel["seconds"], rel=1e-4)
    assert page.inner_text("#sentence") == kernel["verdict"]
    assert page.inner_text("#fixes li").startswith("Bank conflicts at transpose.cu:13; without them")
    assert column(page, "lines", 1)[0] == "transpose.cu:13" and "= tile[x][y + r];" in column(page, "lines", 4)[0]
    page.select_option("#scope", "whole")
    assert page.inner_text("#what-if-name") == "What if: the whole application"


@pytest.mark.slow
def test_source_can_be_kept_off_the_page(builds, tmp_path):
    page = jm.report(builds[0].take([0]), "h100", tmp_path / "page.html", source=False).read_text(encoding="utf-8")
    assert "transpose.cu:13" in page and "tile[x]" not in page


@pytest.mark.slow
def test_it_opens_on_the_heaviest_kernel_and_keeps_builds_and_gpus_apart(visit, builds):
    page = visit(builds[1])
    assert column(page, "launches", 1)[0] == "1" and page.inner_text("#launch-name").startswith(LIBRARY[:40])
    assert page.evaluate("byId('by-kernel').data[0].x.length") == 3 * 2
    headings = page.locator("#launches th").all_inner_texts()
    assert all(heading.endswith(("on h100", "on a100")) for heading in headings[headings.index("time on h100") :])
    first, second = (float(jm.predict(builds[0], gpu).seconds[0]) for gpu in ("h100", "a100"))
    assert column(page, "launches", headings.index("speed-up on a100") + 1)[0] == f"{first / second:.2f}\u00d7"
    page.fill("#filter", "transpose")
    assert [row["kernel"] for row in downloaded(page)] == ["transpose<float> (#1)", "transpose<float> (#2)"] * 2


@pytest.mark.slow
def test_a_measured_row_has_units_and_opens_its_launch(visit, folder):
    page = visit(folder / "page.html", "#gpu=h100")
    assert page.locator("#errors th").all_inner_texts()[1:3] == ["measured cycles", "predicted cycles"]
    page.click("#errors tr:has-text('9,000')")
    assert page.inner_text("#launch-name").startswith("saxpy, launch 4") and page.input_value("#gpu") == "a100"


@pytest.mark.slow
def test_the_dark_theme_follows_the_system_or_the_menu(visit, folder):
    page = visit(folder / "page.html")
    page.emulate_media(color_scheme="dark")
    page.wait_for_function("() => byId('stack').layout.paper_bgcolor === 'rgb(20, 24, 29)'")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 24, 29)"
    page.select_option("#theme", "light")
    assert page.evaluate("byId('stack').layout.paper_bgcolor") == "rgb(255, 255, 255)"


@pytest.mark.slow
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
    builds = np.arange(5000) % 7
    builds[0] = 7
    indices, weights = representatives(seconds, builds)
    assert len(indices) <= 2 * MOST_STUDIED and {0, seconds.argmax()} <= set(indices)
    assert weights @ seconds[indices] == pytest.approx(seconds.sum())
    assert (weights * seconds[indices])[indices % 7 == 3].sum() / seconds[3::7].sum() == pytest.approx(1, abs=0.1)


def test_the_roofs_are_the_models_and_warm_measurements_warm_the_page(folder, tmp_path):
    (tmp_path / "warm.csv").write_text("kernel,cycles,warm\nsaxpy,30000,yes\n")
    a100 = jm.gpu("a100")
    gpu = a100.set({"clock": "x2", "sm.issue_width": 2})
    page = jm.report(jm.profile(folder / "<b>app").take([0]), gpu, tmp_path / "a.html", measured=tmp_path / "warm.csv")
    data = json.loads(re.search(r'id="data">(.*)</script>', page.read_text(encoding="utf-8"))[1])
    (view,) = data["gpus"]
    assert view["peak_issue"] == pytest.approx(108 * 4 * 2 * gpu["clock"], rel=1e-5)
    assert view["peak_bytes"]["L2"] == pytest.approx(a100["l2.bandwidth"] * a100["l2.clock"], rel=1e-5)
    assert data["warm"] and view["cycles"] == pytest.approx(data["measured"]["rows"][0]["predicted_cycles"])
