"""The HTML report and the summary's chart, in headless Chromium."""

import re
import shutil
from datetime import timedelta

import pytest
from msgspec import structs

from benchmarks.fleet import fleet_runs
from ci_bench.check.judge import judge
from ci_bench.check.output import markdown
from tests.support.data import DAY, ordinary, run, write_lines
from tests.support.jobs import job
from tests.support.page import stepped

pytestmark = pytest.mark.system
HOSTILE = '</script><img src=x onerror="window.hacked=1">{{ 7*7 }}`' + "W" * 130
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
on_both = pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["desktop", "phone"])

OPEN_ALL = "document.querySelectorAll('details').forEach((each) => (each.open = true))"
# Each piece of text that is shown, with the boxes that it fills.
TEXTS = """() => {
  const texts = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode, range = new Range();
    range.selectNode(node);
    if (node.data.trim() && node.parentElement.checkVisibility() && range.getClientRects().length)
      texts.push({ text: node.data.trim(), element: node.parentElement, boxes: [...range.getClientRects()] });
  }
  return texts;
}"""
CUT_OR_SCROLLED = f"""() => [
  ...({TEXTS})().filter(({{ element, boxes }}) => {{
    const frame = element.closest("td, th, dd, figure, .card, body").getBoundingClientRect();
    return boxes.some((box) => box.left < frame.left - 1 || box.right > frame.right + 1);
  }}).map(({{ text }}) => text),
  ...[...document.querySelectorAll("body *:not(svg, svg *)")]
    .filter((each) => getComputedStyle(each).overflow !== "visible").map((each) => each.outerHTML.slice(0, 80)),
]"""
WRAPPED_FIGURES = f"""() => ({TEXTS})()
  .filter(({{ text, boxes }}) => /^[≥<+−]?[$][\\d,.]+$/.test(text) && boxes.length > 1).map(({{ text }}) => text)"""
UNTITLED_FIGURES = """() => [...document.querySelectorAll("td[data-title]")].filter((cell) => {
  const heading = cell.closest("table").tHead.rows[0].cells[cell.cellIndex];
  const isBelow = Math.abs(heading.getBoundingClientRect().right - cell.getBoundingClientRect().right) < 1;
  return !isBelow && !getComputedStyle(cell, "::before").content.includes(cell.dataset.title);
}).map((cell) => cell.innerText)"""
OVERLAPPING_LABELS = """() => [...document.querySelectorAll(".chart")].flatMap((chart) => {
  const labels = [...chart.querySelectorAll(".x span, .flags span")]
    .map((each) => [each, each.getBoundingClientRect()]);
  const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom - 1 && b.top < a.bottom - 1;
  return labels.filter(([one, a]) => labels.some(([other, b]) => one !== other && meet(a, b)))
    .map(([one]) => one.innerText);
})"""
LEAST_CONTRAST = f"""() => {{
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((value) => value / 255)
    .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4))
    .reduce((sum, value, index) => sum + value * [0.2126, 0.7152, 0.0722][index], 0.05);
  const behind = (element) => {{
    const colour = getComputedStyle(element).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : colour;
  }};
  return Math.min(...({TEXTS})().map(({{ element }}) => {{
    const ratio = light(getComputedStyle(element).color) / light(behind(element));
    return Math.max(ratio, 1 / ratio);
  }}));
}}"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("google-chrome") or shutil.which("chromium"))


@pytest.fixture
def report(browser, cli, tmp_path):
    problems, contexts = [], []
    (tmp_path / "thresholds.yaml").write_text("budget: {monthly_usd: 20}", encoding="utf-8")

    def open_page(runs, anchor="", **options):
        history = write_lines(tmp_path / "h.jsonl", runs)
        cli("report", "--baseline", history, "--as-of", "2026-12-25", "--min-model-runs", 1, "-o", "r.html")
        contexts.append(browser.new_context(**options))
        contexts[-1].route("https://ci.example/*", lambda route: route.fulfill(body="a CI run"))
        page = contexts[-1].new_page()
        page.on("pageerror", problems.append)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("request", lambda request: "/r.html" in request.url or problems.append(request.url))
        page.goto((tmp_path / "r.html").as_uri() + anchor)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert problems == []


def everything():
    """Eight repositories, a job that changed, one with large sums, one with many outliers, and repeats."""
    runs = [*fleet_runs(600, DAY.date(), repositories=8, jobs=2), *stepped(2.2, 15, series="changed")]
    runs += stepped(3, 40, cost=9000, seed=2, series="expensive", repository="o/" + "a-long-name-" * 8)
    spiky = ordinary(200, seed=3, series="spiky")
    for number, each in enumerate(spiky[20::20]):
        each.cost_usd, each.run_url = 100 * 3 ** (8 - number), f"https://ci.example/{number}"
    return runs + spiky + job("repeats", pushes=lambda ago: 3, duration_ms=10**8)


@on_both
def test_nothing_is_cut_or_needs_scrolling_sideways(report, device):
    page = report(everything(), **device)
    page.evaluate(OPEN_ALL)
    assert page.evaluate("document.documentElement.scrollWidth") <= device["viewport"]["width"]
    assert page.evaluate(CUT_OR_SCROLLED) == []
    assert page.evaluate(OVERLAPPING_LABELS) == []
    assert page.locator("td:not(:visible)").count() == 0


@pytest.mark.parametrize(("width", "font"), [(320, 16), (320, 24), (390, 32), (740, 16), (720, 24), (1280, 32)])
def test_totals_neither_overlap_nor_wrap_on_a_small_screen_or_with_large_text(report, width, font):
    page = report(everything(), viewport={"width": width, "height": 800})
    usual_height = page.locator("h1 + p").evaluate("(each) => parseFloat(getComputedStyle(each).fontSize)")
    page.add_style_tag(content=f"html {{ font-size: {font}px }}")
    page.evaluate(OPEN_ALL)
    assert page.evaluate("parseFloat(getComputedStyle(document.body).fontSize)") >= usual_height * font / 16
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(CUT_OR_SCROLLED) == []
    assert page.evaluate(WRAPPED_FIGURES) == page.evaluate(OVERLAPPING_LABELS) == page.evaluate(UNTITLED_FIGURES) == []


@on_both
def test_the_four_questions_come_in_order_with_the_runaways_near_the_top(report, device):
    page = report(everything(), **device)
    tops = [page.locator(f"#{name}").bounding_box()["y"] for name in ("month", "attention", "savings", "changes")]
    assert tops == sorted(tops) and tops[-1] < page.locator("#repositories").bounding_box()["y"]
    worst = page.locator("#runaways li").first
    assert worst.inner_text().startswith("$656,100.00") and worst.bounding_box()["y"] < 2 * 800
    assert worst.get_by_role("link").inner_text() == "Open the CI run"
    assert "cost $984,100.00" in page.inner_text("#runaways h4")


@on_both
def test_a_runaway_is_drawn_above_a_small_outlier(report, device):
    runs = ordinary(200)
    runs[100].cost_usd, runs[130].cost_usd, runs[160].cost_usd = 4, 40, 400
    chart = report(runs, **device).locator(".job .chart").first
    small, large, worst = (mark.bounding_box()["y"] for mark in chart.locator(".mark").all())
    assert small - 12 > large > worst + 12 and chart.locator(".peak").inner_text() == "$400"
    assert worst + 12 == pytest.approx(chart.locator(".peak").bounding_box()["y"] + 6, abs=4)


@on_both
def test_the_worst_outlier_is_in_sight_and_the_rest_have_a_cue(report, device):
    card = report(everything(), **device).locator(".job", has_text="spiky")
    assert card.locator(".outliers li:visible b").all_inner_texts()[:2] == ["$656,100.00", "$218,700.00"]
    assert card.locator(".outliers li:visible").count() == 5
    card.get_by_text("4 more").click()
    assert card.locator(".outliers li:visible").count() == 9


@on_both
@pytest.mark.parametrize("link", [".mark", ".job .outliers a", "#runaways a"])
def test_one_tap_on_an_outlier_opens_its_ci_run_in_one_tab(report, device, link):
    page = report([*ordinary(40), run(9, run_url="https://ci.example/1")], **device)
    with page.context.expect_page() as opened:
        page.tap(link) if device is PHONE else page.click(link)
    opened.value.wait_for_url("https://ci.example/1")
    assert [each.url for each in page.context.pages] == [page.url, "https://ci.example/1"]


@on_both
def test_a_change_is_marked_at_its_date(report, device):
    chart = report(stepped(2.2, 15), **device).locator(".job .chart").first
    assert chart.locator(".flags").inner_text().startswith("10 Dec: 2.2 times as expensive (90% interval 2.")
    ticks = {tick.inner_text(): tick.bounding_box()["x"] for tick in chart.locator(".x div").all()}
    a_day = (ticks["1 Dec"] - ticks["1 Nov"]) / 30
    assert chart.locator(".plot i").bounding_box()["x"] == pytest.approx(ticks["1 Dec"] + 9.5 * a_day, abs=a_day)


@on_both
def test_a_cards_link_opens_the_same_job_after_a_rebuild(report, device):
    runs = [each for number in range(6) for each in ordinary(5, 10 - number, seed=number, series=f"job {number}")]
    page = report(runs, **device)
    page.locator(".job", has_text="job 4").get_by_role("link", name="Link").click()
    page.wait_for_selector(".job:target[open]")

    page = report([*runs, run(999, series="new")], "#" + page.url.partition("#")[2], **device)
    assert page.inner_text(".job:target[open] h3") == "job 4"
    assert 0 <= page.locator(".job:target .plot").bounding_box()["y"] < 800


@pytest.mark.parametrize("has_script", [True, False])
def test_print_has_the_charts_of_closed_cards_in_dark_ink(report, has_script):
    page = report(everything(), color_scheme="dark", java_script_enabled=has_script)
    charts, closed = page.locator(".plot").count(), page.locator("details:not([open])").count()
    assert page.locator(".plot:visible").count() < charts
    if has_script:
        page.evaluate(
            "addEventListener('beforeprint', () => (window.shown = document.querySelectorAll('.job[open]').length))"
        )
        page.pdf()
        assert page.evaluate("window.shown") == page.locator(".job").count()
        assert page.locator("details:not([open])").count() == closed
    page.emulate_media(media="print")
    assert (
        page.evaluate("[...document.querySelectorAll('.plot')].filter((each) => each.checkVisibility()).length")
        == charts
    )
    assert page.evaluate("getComputedStyle(document.body).color") == "rgb(31, 35, 40)"


def test_all_text_has_contrast_in_light_and_dark(report):
    page, backgrounds = report([*everything(), *stepped(0.5, 20, seed=4, series="cheaper")]), []
    page.evaluate(OPEN_ALL)
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate(LEAST_CONTRAST) >= 4.5
        backgrounds.append(int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0]))
    assert backgrounds[0] > 200 > 50 > backgrounds[1]


@on_both
def test_an_undated_run_keeps_the_date_axis(report, device):
    card = report([run(1, "undated", started_at=None), *stepped(1, 15)], **device).locator(".job")
    assert card.locator(".x").first.locator("span").all_inner_texts() == ["1 Oct", "1 Nov", "1 Dec"]
    assert "1 undated run" in card.inner_text()


@on_both
def test_hostile_names_stay_text_and_fit(report, device):
    names = {"series": HOSTILE, "repository": HOSTILE}
    runs = stepped(3, 15, model="m", **names)
    for each in runs[-30:]:
        each.model = HOSTILE
    runs += [run(99, HOSTILE, run_url="javascript:window.hacked=1", model=HOSTILE, **names), run(1, "other")]
    runs += [run(999, "quoted", run_url='https://ci.example/" onclick="window.hacked=1', model=HOSTILE, **names)]
    page = report(runs, **device)
    page.evaluate(OPEN_ALL)
    assert page.inner_text("summary h3") == HOSTILE
    assert page.locator("#changes code", has_text="</script>").count() > 0
    assert page.locator("img, [onclick], a[href^=javascript]").count() == 0
    assert page.evaluate("window.hacked") is None
    assert page.evaluate("document.documentElement.scrollWidth") <= device["viewport"]["width"]
    assert page.evaluate(CUT_OR_SCROLLED) == []


def test_twenty_thousand_runs_are_drawn_with_few_elements(report):
    runs = [structs.replace(each, started_at=DAY - timedelta(minutes=5 * n)) for n, each in enumerate(ordinary(20_000))]
    page = report(runs)
    assert "20,000 runs" in page.inner_text(".facts")
    assert 1000 < page.get_attribute("path.run", "d").count("M") <= 6000
    assert page.evaluate("document.querySelectorAll('*').length") < 1000


@pytest.mark.parametrize("cost", [1e-7, 1, 1e9])
def test_the_real_mermaid_draws_the_summarys_chart(browser, cache_folder, cost):
    source = re.search(r"(?s)```mermaid\n(.*?)```", markdown.summary(judge([run(9 * cost)], ordinary(cost=cost))))[1]
    page = browser.new_page()
    page.add_script_tag(path=cache_folder / "npm/node_modules/mermaid/dist/mermaid.min.js")
    page.evaluate("async (source) => { document.body.innerHTML = (await mermaid.render('chart', source)).svg }", source)
    assert (page.locator(".bar-plot-0 rect").count(), page.locator(".line-plot-2 path").count()) == (25, 1)
