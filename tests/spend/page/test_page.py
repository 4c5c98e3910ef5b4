"""What the report page says. tests/system/test_browser.py has how it looks."""

import random
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from ci_bench.core.run import ModelUse
from ci_bench.spend.page import detail
from ci_bench.spend.page.svg import time_axis
from tests.support.data import DAY, ordinary, run, write_lines
from tests.support.jobs import job
from tests.support.page import part, rows_in, stepped, text_of
from tests.support.untidy_fleet import november_usd, untidy_fleet

NOVEMBER = DAY - timedelta(days=30)


@pytest.fixture
def page(cli, tmp_path):
    def build(runs, *options, as_of="2026-12-25", thresholds="{}"):
        (tmp_path / "thresholds.yaml").write_text(thresholds, encoding="utf-8")
        history = write_lines(tmp_path / "h.jsonl", runs)
        cli("report", "--baseline", history, "--as-of", as_of, "-o", "r.html", *options)
        return (tmp_path / "r.html").read_text(encoding="utf-8")

    return build


def dollars(cell):
    return Decimal(re.sub("[$,]", "", cell.replace("unknown", "0")))


def cards(markup):
    return {id: text_of(part(markup, id)) for id in re.findall(r'class="card job" id="(.*?)"', markup)}


@pytest.mark.parametrize("window_days", [1, 90])
def test_the_months_are_those_of_spend_and_the_rows_add_up(page, cli, window_days):
    sessions, records = untidy_fleet()
    markup = page(records, "--window-days", window_days)
    december = cli("spend", "--baseline", "h.jsonl", "--month", "2026-12", "--json").json["total_usd"]
    totals = f"${december:,.2f}", f"${november_usd(sessions):,.2f}"
    assert "December 2026 so far {} or more".format(*totals) in text_of(part(markup, "month"))
    assert "All of November 2026 {1} or more".format(*totals) in text_of(part(markup, "month"))
    for table in ("repositories", "by-job"):
        columns, *rows, total = rows_in(part(markup, table))
        assert columns[1:] == ["December so far", "1 to 25 November", "Change", "All of November"]
        assert (total[1], total[4]) == totals and len(rows) >= 50
        assert all(sum(dollars(row[column]) for row in rows) == dollars(total[column]) for column in (1, 2, 4))


def test_the_order_of_the_page(page):
    markup = page(stepped(2, 15, repository="o/a"))
    assert re.findall(r'class="card[^"]*" id="([a-z]+)', markup) == [
        "month", "attention", "savings", "changes", "repositories", "jobs", "job", "models",
    ]  # fmt: skip
    assert "Content-Security-Policy\" content=\"default-src 'none';" in markup


def test_the_forecast_and_the_budget_are_as_of_that_day(page):
    runs = [run(100, "a", started_at=NOVEMBER - timedelta(days=20)), run(7, "b", started_at=NOVEMBER)]
    budget = "budget: {monthly_usd: 250}"
    month = text_of(part(page(runs, as_of="2026-11-10", thresholds=budget), "month"))
    assert "November 2026 so far $100.00" in month and "Forecast for November $300.00" in month
    assert "Budget $250.00 40% spent; heading over" in month

    month = text_of(part(page(runs, as_of="2026-11-30", thresholds=budget), "month"))
    assert "November 2026 $107.00" in month and "43% spent" in month
    assert "orecast" not in month and "heading over" not in month


def test_each_repository_has_its_budget(page):
    runs = [run(cost, name, repository=f"o/{name}") for name, cost in (("a", 120), ("b", 90), ("c", 10))]
    markup = page(runs, thresholds="budget: {monthly_usd: 100}")
    assert "Budgets 2 of 3 over, or heading over" in text_of(part(markup, "month"))
    assert rows_in(part(markup, "attention"))[1:] == [
        ["o/a", "$100.00", "$120.00", "$148.80", "over"],
        ["o/b", "$100.00", "$90.00", "$111.60", "heading over"],
        ["o/c", "$100.00", "$10.00", "$12.40", "within"],
    ]


@pytest.mark.parametrize(
    ("ratio", "days_ago", "runs_a_day", "size", "day"),
    [
        (2.2, 15, 2, "2.2 times as expensive", "10 December"),
        (3, 60, 2, "3.0 times as expensive", "26 October"),
        (3, 7, 20, "3.0 times as expensive", "18 December"),
        (0.5, 15, 20, "50% cheaper", "10 December"),
    ],
)
def test_a_change_has_its_size_and_date_in_words_and_on_the_chart(page, ratio, days_ago, runs_a_day, size, day):
    markup = page(stepped(ratio, days_ago, runs_a_day))
    assert f"On {day} 2026, the mean run became {size} (90% interval " in text_of(part(markup, "changes"))
    [card] = cards(markup).values()
    interval = re.search(r"\((90% interval .+?)\)", card)[1]
    assert f"{day[:6]}: {size} ({interval})" in card and f"{size} ({interval}) since {day}" in card
    now = re.search(r"\), from \S+ to (\S+)\. ", card)[1]
    assert re.findall(r"(?:usual run|mean run now) (\$\S+)", card) == [now]


def test_a_new_model_with_no_clear_effect_is_listed_without_a_size(page):
    runs = stepped(1, 15)
    for index, each in enumerate(runs):
        each.model = "claude-sonnet-4-6" if index < len(runs) - 30 else "claude-opus-4-6"
    markup = page(runs)
    assert re.findall(r'class="badge (\w+)">(.*?)<', markup) == [("unclear", "not clear")]
    assert "It is not clear how a change on 10 December" in markup and 'class="flags"' not in markup


def test_a_steady_job_has_no_change(page):
    markup = page(stepped(1, 15))
    assert "No job shows a lasting change" in text_of(markup) and 'class="flags"' not in markup


def test_same_named_jobs_of_two_repositories_are_apart_and_have_one_median_each(page):
    runs = [run(1 + n * 17 % 41, f"a{n}", outcome="error" if n > 9 else "ok", repository="o/a") for n in range(41)]
    runs += [run(0.0123, f"b{n}", repository="o/b") for n in range(41)]
    markup = page(runs, "--min-model-runs", 1)
    first, second = cards(markup).values()
    assert "o/a Link $861.00 in 41 runs usual run $21.00 9 in 10 up to $37.00" in first
    assert "o/b Link $0.50 in 41 runs usual run $0.0123" in second
    assert [row[1:4] for row in rows_in(part(markup, "models"))[1:]] == [
        ["41", "$21.00", "$37.00"],
        ["41", "$0.0123", "$0.0123"],
    ]


def test_the_words_are_a_bill_payers(page):
    text = text_of(page(untidy_fleet(400)[1] + stepped(2, 15) + [run(1022.0862)], "--min-model-runs", 1))
    assert not re.findall(r"(?i)\b(?:series|roles?|p90|z-scores?|median of)\b", text)
    assert all(amount.startswith("$0.0") for amount in re.findall(r"\$[\d,]+\.\d{3,}", text))


def test_long_names_are_whole_and_have_their_own_anchors(page):
    names = ["x" * 190 + "a", "x" * 190 + "b", "a b", "a-b"]
    markup = page([run(1, name, series=name) for name in names])
    assert sorted(card.partition(" Link")[0] for card in cards(markup).values()) == sorted(names)
    assert sorted(row[0] for row in rows_in(part(markup, "by-job"))[1:-1]) == sorted(names)


def test_an_anchor_depends_only_on_the_jobs_name(page):
    review = run(1, series="Review", repository="Acme/App")
    [anchor] = cards(page([review]))
    assert anchor == "job-acme-app-review-c0a40a57"
    assert cards(page([run(9, "expensive", series="new"), review]))[anchor].startswith("Review acme/app")


@pytest.mark.parametrize(
    ("runs", "options", "said"),
    [
        ([run()], ["--baseline", "mistyped.jsonl"], "no runs at all in mistyped.jsonl"),
        ([], [], "h.jsonl. If there should be, check the spelling"),
        ([run(repository="o/a")], ["--repository", "o/a"], "Only o/a is counted"),
        ([run(repository="o/a")], ["--repository", "o/b"], "no runs of that repository"),
        ([run(started_at=DAY - timedelta(days=99))], [], "no runs in the 90 days to 25 December 2026"),
        ([run(started_at=NOVEMBER)], ["--window-days", 7], "The latest was on 25 November 2026"),
        ([run(started_at=DAY + timedelta(days=1))], [], "Every run is later than 25 December 2026"),
    ],
)
def test_what_the_page_does_not_cover_is_said_at_its_top(page, runs, options, said):
    markup = page(runs, *options)
    assert said in text_of(" ".join(re.findall(r'<p class="card warning".*', markup)))
    assert ("No runs yet" in markup) == (not runs)


def test_unknown_costs_are_never_zero(page):
    text = text_of(page([run(None, pull_request=1, merged=True, repository="o/a")]))
    assert "o/a 1 of unknown cost 1 unknown" in text and "No pull request is known" not in text
    assert "December 2026 so far unknown" in text and "$0" not in text


def test_a_sum_with_unpriced_runs_is_a_lower_bound_wherever_it_stands(page):
    runs = [run(None, "a", repository="o/a"), run(None, "b", repository="o/b"), run(2, "c", repository="o/b")]
    markup = page([*runs, run(0.002, "d", repository="o/c")], thresholds="budget: {monthly_usd: 100}")
    assert rows_in(part(markup, "attention"))[1:] == [
        ["o/b", "$100.00", "$2.00", "≥$2.48", "unknown"],
        ["o/c", "$100.00", "<$0.01", "<$0.01", "within"],
        ["o/a", "$100.00", "unknown", "unknown", "unknown"],
    ]
    assert "cost at least $2.00" in text_of(part(markup, "jobs"))
    assert "at least $2.00 in 2 runs" in next(iter(cards(markup).values()))
    assert not re.search(r"\$0\.00\b", text_of(markup))


def test_an_undated_run_is_said_to_be_in_the_window_and_in_no_month(page):
    markup = page([run(1), run(50, "undated", started_at=None)])
    assert "$51.00" in text_of(part(markup, "jobs")) and "1 undated run, which is in no month" in text_of(markup)


def test_a_change_that_has_ended_comes_last_and_is_not_on_the_cards_badge(page):
    bump = stepped(3, 20, series="bump")
    for each in bump[-20:]:
        each.cost_usd /= 3
    markup = page(bump + stepped(0.5, 40, seed=2, series="cheaper"))
    listed = re.findall(r'class="badge (\w+)">(.*?)<', part(markup, "changes"))
    assert [(style, size.startswith("was")) for style, size in listed] == [("down", False)] * 2 + [("ended", True)]
    assert "That ended on 15 December" in text_of(part(markup, "changes"))
    assert "since" not in next(iter(cards(markup).values()))


def test_spend_and_the_page_find_the_same_changes(page, cli):
    runs = ordinary(800)
    for index, each in enumerate(runs):
        each.started_at = DAY - timedelta(hours=6 * (len(runs) - index))
        each.cost_usd *= 1.003**index
    on_the_page = text_of(part(page(runs, as_of="2026-11-30"), "changes"))
    [rise] = cli("spend", "--baseline", "h.jsonl", "--month", "2026-11", "--json").json["rises"]
    assert rise["causes"] and all(cause["text"] in on_the_page for cause in rise["causes"])


def test_outliers_are_all_counted_when_only_some_are_listed(page, monkeypatch):
    monkeypatch.setattr(detail, "_MAX_LISTED_OUTLIERS", 12)
    monkeypatch.setattr(detail, "_MAX_CHARTS", 1)
    runs = [run(10 + n, f"many-{n}", series="many") for n in range(30)] + [run(9, f"{n}", series="few") for n in (1, 2)]
    markup = page(runs, thresholds="metrics: {cost_usd: {max: 5}}")
    many, few = cards(markup).values()
    assert "with 32 outliers" in text_of(markup)
    assert "30 outliers" in many and "leaves out 20 cheaper outliers" in many
    assert "most expensive first $39.00 25 December 2026 Cost $39.00, over the cap of $5.00" in many
    assert few.count("over the cap") == 2 and "no space for all of this job's charts" in few


def test_runs_before_the_window_are_only_the_baseline(page):
    earlier = [*ordinary(30, started_at=NOVEMBER), run(50, "earlier", started_at=NOVEMBER)]
    [card] = cards(page([*earlier, run(9, "latest")], "--window-days", 7)).values()
    assert "$9.00 in 1 run" in card and "1 outlier" in card and "Run latest" in card


@pytest.mark.parametrize(
    ("runs", "options", "as_of"),
    [
        ([run(1e15), run(1e-9, "tiny", started_at=NOVEMBER)], [], "2026-12-25"),
        ([run(0, tool_calls=0), run(None, "b", known_cost_usd=9, tool_calls=0)], [], "2026-12-25"),
        (ordinary(30, started_at=None), [], "2026-12-25"),
        ([run(1, "old", started_at=datetime(1971, 1, 1, tzinfo=UTC)), run()], ["--window-days", 100_000], "2026-12-25"),
        ([run(), run(2, "b", started_at=datetime(2027, 1, 31, tzinfo=UTC))], [], "2027-02-01"),
    ],
)
def test_odd_histories_give_a_sound_page(page, runs, options, as_of):
    markup = page(runs, *options, as_of=as_of, thresholds="{budget: {monthly_usd: 0}, metrics: {cost_usd: {max: 5}}}")
    assert len(cards(markup)) == 1 and not re.search(r"\b(nan|inf|None)\b", markup)


def test_a_time_axis_of_any_length_has_a_few_labels_that_begin_with_a_date():
    for step in range(150):
        start = DAY.timestamp() - 120 * 1.11**step
        labels = [tick.label for tick in time_axis(start, DAY.timestamp() + 17).ticks]
        assert 1 <= len(labels) <= 5 and re.search("[A-Z]", labels[0]), labels


def test_one_budget_for_everything_stands_beside_the_others(page):
    runs = [run(cost, name, repository=f"o/{name}") for name, cost in (("a", 60), ("b", 50))]
    markup = page(runs, "--budget", 100, thresholds="budget: {monthly_usd: 500}")
    assert "Budget $100.00 110% spent; over" in text_of(part(markup, "month"))
    assert rows_in(part(markup, "attention"))[1] == ["Everything shown", "$100.00", "$110.00", "$136.40", "over"]


def test_attention_lists_every_runaway_with_their_total_and_the_silent_jobs(page):
    runs = [each for n in range(8) for each in job(f"job-{n}", a_day=2)]
    assert "No budget is at risk, no runaway was found" in text_of(part(page(runs), "attention"))
    for n in range(7):
        runs[180 * n + 20 * n + 30].cost_usd = 100 + n
    attention = part(page(runs[:-30]), "attention")
    assert "7 runaways since 27 September 2026 cost $721.00" in text_of(attention)
    assert re.findall(r"<b>\$(\d+)", attention) == [str(106 - n) for n in range(7)]
    assert "No runs of job-7 in acme/shop are recorded since 10 December" in text_of(attention)


@pytest.mark.parametrize("window_days", [3, 90])
def test_the_savings_are_those_of_the_command(page, cli, window_days):
    markup = page(job("review", pushes=lambda ago: 3), "--window-days", window_days)
    [item] = cli("savings", "--baseline", "h.jsonl", "--as-of", "2026-12-25", "--json").json["items"]
    assert all(sentence.strip(".") in text_of(part(markup, "savings")) for sentence in item["text"].split(". "))
    assert f"<pre>{item['action'].partition(chr(10) * 2)[2]}</pre>" in markup


def test_a_change_has_its_dollars_a_month_and_what_rose(page):
    runs = job("review", setup=lambda ago: {"calls": 60 + ago % 3} if ago < 15 else {"calls": 30 + ago % 3})
    changes = text_of(part(page(runs), "changes"))
    usd, low, high = map(
        float, re.search(r"about \$(\S+) a month more \(90% interval \$(\S+) to \$(\S+)\)", changes).groups()
    )
    assert low < usd < high and usd == pytest.approx(120 * (runs[-5].cost_usd - runs[0].cost_usd), rel=0.05)
    assert "model calls rose from 31 to 61, output tokens from 12,000 to 24,000, cache read tokens" in changes
    assert "input tokens" not in changes


def test_a_missing_figure_has_its_reason_and_a_rare_model_its_name(page):
    runs = [*ordinary(100, model="bare"), *ordinary(5, seed=2, model="bare", series="rare"), run(1, model="brand-new")]
    models = part(page(runs), "models")
    usual, rare = rows_in(models)[1:]
    assert usual[4:] == ["not recorded"] * 3 and rare[1:] == ["5", "Figures need at least 30 runs"]
    assert "fewer than 100 runs are left out: brand-new" in text_of(models) and "—" not in models


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"model": "own", "total_tokens": 9}, "no price was found for own. Add it under prices"),
        (
            {"model": "priced", "total_tokens": 9, "models": {"priced": ModelUse(8, 1), "side": ModelUse(1)}},
            "for side.",
        ),
        ({}, "the records have neither a cost nor a model and tokens. Give ci-bench the agent's session"),
    ],
)
def test_without_any_cost_the_page_says_why_and_what_to_do(page, fields, said):
    markup = page([run(None, str(n), series=f"job {n % 2}", **fields) for n in range(20)])
    assert said in text_of(part(markup, "attention"))
    if "models" not in fields:
        assert "Whether costs changed is unknown" in markup and "most expensive first" not in markup


def test_a_runaway_that_the_forecast_counts_once_is_listed_without_a_stop_limit(page):
    runs = [run(90 if n == 2 else 1, str(n), started_at=DAY - timedelta(days=n)) for n in range(6)]
    assert "1 runaway since 27 September 2026 cost $90.00" in text_of(part(page(runs), "attention"))


def test_what_could_not_be_judged_is_not_good_news(page):
    young = [run(cost, str(cost), series="young") for cost in (1, 2, 218)]
    lost = job("lost", setup=lambda ago: {"cost_usd": None} if ago < 40 else {})
    markup = page(young + lost)
    assert "too few runs to recognise a runaway in young" in text_of(part(markup, "attention"))
    assert "A change can be missed in lost in acme/shop" in text_of(part(markup, "changes"))


def test_a_comparison_with_a_month_that_began_late_says_so(page):
    assert "The earlier period has no runs before 16 November 2026." in text_of(
        part(page(job("new", days=40)), "month")
    )


def test_the_cost_of_a_merged_pull_request_is_by_repository(page):
    costs = {"o/a": (1, 2, 3), "o/b": (50,)}
    runs = [
        run(cost, f"{name} {cost}", repository=name, pull_request=cost, merged=True)
        for name in costs
        for cost in costs[name]
    ]
    assert rows_in(part(page(runs), "jobs"))[1:] == [["o/a", "3", "$2.00"], ["o/b", "1", "$50.00"]]


def test_a_card_has_the_cost_per_success(page):
    [card] = cards(page([run(3, str(n), passed=n == 0) for n in range(4)])).values()
    assert "25% passed, at $12.00 a success" in card


def test_a_value_is_not_over_a_limit_that_looks_the_same(page):
    text = text_of(page([run(1, tool_calls=107)], thresholds="metrics: {tool_calls: {max: 106.8}}"))
    assert "Tool count 107, just over the cap." in text


@pytest.mark.parametrize("seed", range(5))
def test_one_amount_always_has_the_same_cents(page, seed):
    chance, runs = random.Random(seed), []
    for n in range(24):
        when = [DAY, NOVEMBER - timedelta(days=9), NOVEMBER + timedelta(days=3)][n % 3]
        place = {"series": f"j{n}", "repository": f"o/{chance.randrange(12)}"}
        runs.append(run(80 + 1000 * n + chance.random(), str(n), started_at=when, **place))
        runs.append(run(20, f"second {n}", started_at=when - timedelta(days=1), **place))
    markup = page(runs)
    amounts = set(re.findall(r"\$([\d,]+,100|100)\.(\d\d)", text_of(markup)))
    assert len(amounts) == len({whole for whole, _ in amounts}) >= 20
    for table in ("repositories", "by-job"):
        _, *rows, total = rows_in(part(markup, table))
        assert all(sum(dollars(row[column]) for row in rows) == dollars(total[column]) for column in (1, 2, 4))
