"""The HTML report and the summary's chart, in headless Chromium."""

import re
import shutil
from datetime import timedelta

import pytest
from msgspec import structs

from ci_bench import judge
from ci_bench.render import markdown
from tests.support.data import DAY, ordinary, run, write_lines

pytestmark = pytest.mark.system
HOSTILE = '</script><img src=x onerror="window.hacked=1">{{ 7*7 }}' + "W" * 150


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("google-chrome") or shutil.which("chromium"))


@pytest.fixture
def report(browser, cli, tmp_path):
    problems = []

    def open_page(runs, **options):
        history = write_lines(tmp_path / "h.jsonl", runs)
        cli("report", "--baseline", history, "--as-of", "2026-12-25", "--min-model-runs", 1, "-o", "r.html")
        page = browser.new_page(**options)
        page.on("pageerror", problems.append)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("request", lambda request: request.url.endswith("/r.html") or problems.append(request.url))
        page.goto((tmp_path / "r.html").as_uri())
        page.locator("[data-chart=timeline]").first.scroll_into_view_if_needed()
        page.wait_for_selector("[data-chart=timeline] .scatterlayer .trace", state="attached")
        return page

    yield open_page
    assert problems == []


def test_outliers_are_marked_and_linked(report):
    page = report([*ordinary(40, series="a"), run(9, series="a", run_url="https://ci.example/1")])
    assert page.get_attribute("details table a", "href") == "https://ci.example/1"
    page.evaluate("window.open = (url) => { window.opened = url }; 0")
    page.locator("[data-chart=timeline] .trace:last-child .point").click(force=True)
    page.wait_for_function("() => window.opened === 'https://ci.example/1'")
    page.wait_for_selector("[data-chart=distribution] .barlayer .point", state="attached")


def test_hostile_names_stay_text_and_fit_a_phone(report):
    names = {"series": HOSTILE, "model": HOSTILE, "repository": HOSTILE}
    page = report(
        [*ordinary(40, **names), run(9, HOSTILE, run_url="javascript:window.hacked=1", **names)],
        viewport={"width": 375, "height": 700},
    )
    assert page.inner_text("summary h2") == HOSTILE
    assert page.evaluate("[window.hacked, document.querySelectorAll('img, details a').length]") == [None, 0]
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_light_and_dark(report):
    page, colours = report(ordinary(12)), []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.append(int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0]))
    assert colours[0] > 200 > 50 > colours[1]


def test_ten_thousand_runs(report):
    runs = [
        structs.replace(each, started_at=DAY - timedelta(minutes=10 * n)) for n, each in enumerate(ordinary(10_000))
    ]
    page = report(runs)
    assert page.evaluate("document.querySelector('[data-chart=timeline]').data[0].y.length") == 10_000
    assert page.evaluate("document.querySelectorAll('*').length") < 3000


@pytest.mark.parametrize("cost", [1e-7, 1, 1e9])
def test_the_real_mermaid_draws_the_summarys_chart(browser, cache_folder, cost):
    source = re.search(r"(?s)```mermaid\n(.*?)```", markdown.summary(judge([run(9 * cost)], ordinary(cost=cost))))[1]
    page = browser.new_page()
    page.add_script_tag(path=cache_folder / "npm/node_modules/mermaid/dist/mermaid.min.js")
    page.evaluate("async (source) => { document.body.innerHTML = (await mermaid.render('chart', source)).svg }", source)
    assert (page.locator(".bar-plot-0 rect").count(), page.locator(".line-plot-2 path").count()) == (25, 1)
