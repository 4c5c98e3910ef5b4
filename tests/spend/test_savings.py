"""`savings`: that it finds each kind of planted waste at its size, counts each dollar once, and says what it lacks."""

import random
from datetime import timedelta

import cmarkgfm
import pytest
import yaml
from msgspec import structs
from pytest import approx

from ci_bench.check.baseline import build_pool
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.run import Run
from ci_bench.guard.prepare import learned_limits
from tests.support.data import DAY, HOSTILE, run, write_lines
from tests.support.jobs import AS_OF, days_ago, job, last_30, usd
from tests.support.work import OPUS


@pytest.fixture
def savings(cli, tmp_path):
    def ask(runs, *options):
        return cli("savings", "--as-of", AS_OF, "--baseline", write_lines(tmp_path / "h.jsonl", runs), *options)

    return ask


@pytest.fixture
def items(savings):
    """Gives the items by their kind."""
    return lambda runs: {item["kind"]: item for item in savings(runs, "--json").json["items"]}


def stop_limit(runs):
    """What the real guard learns from these runs."""
    rules, upcoming = Thresholds().rules(), Run(id="next", started_at=DAY)
    return learned_limits(upcoming, build_pool(runs, rules).earlier_runs(upcoming, DAY), rules).usd.value


def with_runaways(runs, *costs):
    for index, cost in enumerate(costs):
        runs[-10 - 25 * index].cost_usd = cost
    return runs


def failing(runs, share, **ending):
    chance = random.Random(5)
    return [structs.replace(each, **ending) if chance.random() < share else each for each in runs]


def on_opus(since):
    return lambda ago: {"model": OPUS} if ago < since else {}


def uncached(runs):
    """All of the prompt is sent at the price of input."""
    for each in runs:
        each.input_tokens += each.cache_read_tokens + each.cache_write_tokens
        each.cache_read_tokens = each.cache_write_tokens = 0
        each.cost_usd = (3 * each.input_tokens + 15 * each.output_tokens) / 1e6
    return runs


def at_90_percent(each):
    return (each.input_tokens * (0.9 * 0.3 + 0.1 * 3.75) + 15 * each.output_tokens) / 1e6


@pytest.mark.parametrize("seed", range(3))
def test_each_planted_kind_comes_back_within_a_tenth_and_tidy_jobs_have_none(cli, tmp_path, seed):
    def planted(name, **shape):
        return job(name, seed=seed, repository=f"acme/{name}", **shape)

    looping = with_runaways(planted("looping"), 40, 55, 90)
    giving_up = failing(planted("giving-up"), 0.25, outcome="max_turns")
    repeating = planted("repeating", pushes=lambda ago: 3)
    missing, risen = uncached(planted("missing")), planted("risen", a_day=12, setup=on_opus(18))
    tidy = [each for number in range(6) for each in planted(f"tidy-{number}", a_day=1 + number)]
    expected = {
        ("looping", "runaways"): 185 - 3 * stop_limit(planted("looping")),
        ("giving-up", "unfinished_runs"): usd(each for each in last_30(giving_up) if each.outcome != "ok"),
        ("repeating", "repeat_runs"): usd(
            each for each in last_30(repeating) if each.succeeded and not each.id.endswith("-0")
        ),
        ("missing", "low_cache"): sum(each.cost_usd - at_90_percent(each) for each in last_30(missing)),
        ("risen", "lasting_rise"): usd(last_30(planted("risen", a_day=12))) * 2 / 3,
    }
    one, other = looping + giving_up + tidy, repeating + missing + risen + tidy[::2]
    histories = [f"--baseline={write_lines(tmp_path / f'{n}.jsonl', runs)}" for n, runs in enumerate((one, other))]
    found = cli("savings", "--as-of", AS_OF, "--json", *histories).json

    assert {(item["series"], item["kind"]): item["monthly_usd"] for item in found["items"]} == approx(expected, rel=0.1)
    amounts = [item["monthly_usd"] for item in found["items"]]
    assert amounts == sorted(amounts, reverse=True) and found["avoidable_usd"] == approx(sum(amounts))
    spend = cli("spend", "--from", AS_OF - timedelta(days=29), "--to", AS_OF, "--json", *histories).json
    assert found["usd_per_month"] == spend["total_usd"]
    for item in found["items"]:
        may_be_wanted = item["kind"] not in ("runaways", "low_cache")
        assert item["repository"] == f"acme/{item['series']}" and item["text"].startswith("Up to") == may_be_wanted


def test_a_job_with_every_kind_counts_each_dollar_once(items):
    def untidy(**shape):
        runs = job("all", pushes=lambda ago: 2, **shape)
        return failing(uncached(runs), 0.2, outcome="error")

    runs = untidy()
    for each in runs:
        each.cost_usd *= 2 if days_ago(each) < 40 else 1
    runs[-30].cost_usd, runs[-30].outcome = 900, "error"
    found = items(runs)
    needed = {each.pull_request: each for each in reversed(last_30(untidy())) if each.succeeded}.values()
    assert len(found) == 5
    left = usd(last_30(runs)) - sum(item["monthly_usd"] for item in found.values())
    assert left == approx(sum(map(at_90_percent, needed)), rel=0.15)


def test_a_lost_cache_is_not_counted_as_a_rise_too(items):
    runs = job("lost", setup=lambda ago: {"lost": 1} if ago < 45 else {})
    found = items(runs)
    assert list(found) == ["low_cache"]


class TestRunaways:
    def test_those_before_the_30_days_do_not_count(self, items):
        runs = job("old")
        runs[100].cost_usd = 500
        assert items(runs) == {}

    def test_a_cap_is_a_stop_limit(self, items, tmp_path):
        (tmp_path / "thresholds.yaml").write_text("guard: {max_usd: 3}", encoding="utf-8")
        assert items(with_runaways(job("capped"), 50))["runaways"]["monthly_usd"] == 47

    @pytest.mark.parametrize("mark", [{"accepted": True}, {"stopped_by": "guard"}])
    def test_an_accepted_or_a_stopped_run_is_none(self, items, mark):
        runs = job("marked")
        runs[-5] = structs.replace(runs[-5], cost_usd=50, **mark)
        assert "runaways" not in items(runs)

    def test_a_common_heavy_kind_of_task_is_only_a_note(self, items, savings):
        runs = job("mixed")
        for each in runs[::14]:
            each.cost_usd *= 25
        assert items(runs) == {} and "8 unusually large runs cost $" in savings(runs).out
        runs[-3].cost_usd = 500
        assert items(runs)["runaways"]["runs"] == 1

    def test_a_named_task_that_is_always_heavy_is_none(self, items):
        runs = job("named")
        for each in runs[::60]:
            each.cost_usd, each.task = 30, "migration"
        assert items(runs) == {}

    def test_a_large_pull_request_has_a_higher_stop_limit(self, items):
        runs = job("sized", outcome="ok", calls=30)
        for index, each in enumerate(runs):
            each.changed_lines = 50 + index * 37 % 100
            each.cost_usd = each.changed_lines / 100
        runs[-5].cost_usd = 12
        assert "runaways" in items(runs)
        runs[-5].changed_lines = 1200
        assert items(runs) == {}

    def test_a_cap_is_advised_where_the_guard_would_learn_to_allow_them(self, items):
        assert "max_usd" not in items(with_runaways(job("one"), 50))["runaways"]["action"]
        runs = with_runaways(job("alike", outcome="ok"), *[50] * 5)
        assert stop_limit(runs) > 50 and "max_usd" in items(runs)["runaways"]["action"]

    def test_a_job_that_has_the_guard_is_not_told_to_add_it(self, items):
        runs = with_runaways(job("guarded", notes=["guard_no_price"]), 50)
        assert items(runs)["runaways"]["action"].startswith("The guard did not stop these")

    def test_a_burst_is_no_lasting_rise_and_a_large_rise_has_no_runaways(self, items):
        burst = job("burst")
        for each in burst[-4:]:
            each.cost_usd = 60
        assert list(items(burst)) == ["runaways"]
        assert list(items(job("tenfold", setup=lambda ago: {"markup": 10} if ago < 10 else {}))) == ["lasting_rise"]

    def test_one_neither_hides_nor_inflates_a_rise(self, items):
        expected = items(job("risen", setup=lambda ago: {"markup": 1.6} if ago < 15 else {}))["lasting_rise"]
        for position in (-10, -100):
            runs = job("risen", setup=lambda ago: {"markup": 1.6} if ago < 15 else {})
            runs[position].cost_usd = 400
            assert items(runs)["lasting_rise"]["monthly_usd"] == approx(expected["monthly_usd"], rel=0.05)


class TestUnfinishedRuns:
    @pytest.mark.parametrize(
        ("ending", "evidence", "action"),
        [
            ({"passed": False, "outcome": "ok"}, "did not pass", "ci-bench trial"),
            ({"outcome": "max_turns"}, "hit the turn limit", "--max-turns"),
            ({"outcome": "error", "run_url": "https://ci.example/7"}, "ended early", "https://ci.example/7"),
        ],
    )
    def test_the_action_fits_the_usual_ending(self, items, ending, evidence, action):
        item = items(failing(job("failing", outcome="ok"), 0.3, **ending))["unfinished_runs"]
        assert f"Of 120 runs, {item['runs']} {evidence}" in item["text"] and action in item["action"]

    def test_runs_that_were_stuck_need_a_lower_turn_limit(self, items):
        item = items(failing(job("stuck"), 0.3, outcome="max_turns", model_calls=500))["unfinished_runs"]
        assert "Lower the turn limit" in item["action"]

    @pytest.mark.parametrize(
        "ending", [{"outcome": "max_turns", "passed": True}, {"outcome": "incomplete", "stopped_by": "cancelled"}]
    )
    def test_a_run_that_passed_or_was_cancelled_is_none(self, items, ending):
        assert items(failing(job("fine"), 0.3, **ending)) == {}


class TestRepeatRuns:
    def test_the_first_run_may_lie_before_the_30_days(self, items):
        runs = [run(5, str(ago), pull_request=1, started_at=DAY - timedelta(days=ago)) for ago in (40, 3, 2, 1)]
        assert items(runs)["repeat_runs"]["monthly_usd"] == 15

    @pytest.mark.parametrize("field", ["repository", "series", "task"])
    def test_other_work_on_the_same_number_is_no_repeat(self, items, field):
        assert items([run(5, str(n), pull_request=1, **{field: f"o/{n}"}) for n in range(6)]) == {}

    def test_the_runs_of_one_ci_run_are_no_repeats(self, items):
        assert items([run(5, str(n), pull_request=1, run_url="https://ci.example/1") for n in range(6)]) == {}

    def test_the_overlapped_part_is_given_with_the_lines_to_paste(self, items):
        minutes = {0: 1, 5: 2, 30: 4, 60: 8}
        runs = [
            run(cost, str(at), pull_request=1, started_at=DAY + timedelta(minutes=at), duration_ms=600_000)
            for at, cost in minutes.items()
        ]
        item = items(runs)["repeat_runs"]
        assert item["monthly_usd"] == 14 and "1 run ($1.00) had not finished when a newer one began" in item["text"]
        workflow = yaml.safe_load(item["action"].partition("\n\n")[2])
        assert workflow["concurrency"]["cancel-in-progress"] and "synchronize" not in str(workflow)
        assert (
            "concurrency" not in items([structs.replace(each, duration_ms=1) for each in runs])["repeat_runs"]["action"]
        )

    @pytest.mark.parametrize(
        ("first", "kind"), [({"outcome": "error"}, "unfinished_runs"), ({"stopped_by": "cancelled"}, "repeat_runs")]
    )
    def test_the_retry_of_a_run_that_did_not_finish_is_needed(self, items, first, kind):
        runs = [run(1, f"first {n}", pull_request=n, **first) for n in range(1, 6)]
        runs += [run(3, f"retry {n}", pull_request=n, started_at=DAY + timedelta(hours=1)) for n in range(1, 6)]
        assert {name: item["monthly_usd"] for name, item in items(runs).items()} == {kind: 5}

    def test_repeats_on_one_commit_are_not_blamed_on_pushes(self, items):
        runs = [run(5, str(n), pull_request=1, commit="abc") for n in range(5)]
        assert "comments, labels or re-runs" in items(runs)["repeat_runs"]["action"]

    def test_a_habit_that_has_ended_says_so(self, items):
        item = items(job("fixed", pushes=lambda ago: 3 if ago > 15 else 1))["repeat_runs"]
        assert "There has been no such run since 10 December" in item["text"]


class TestLowCache:
    def test_short_runs_cannot_reach_the_rate(self, items, savings):
        runs = uncached(job("short", calls=4))
        assert items(runs) == {} and "too short to reach 90%" in savings(runs).out

    def test_prompts_that_are_too_small_to_be_cached(self, items):
        assert (
            items(
                [
                    structs.replace(each, input_tokens=20_000, model_calls=40, output_tokens=10)
                    for each in uncached(job("tiny"))
                ]
            )
            == {}
        )

    def test_a_model_whose_cache_is_no_cheaper_has_no_item(self, savings, tmp_path):
        prices = "prices: {own: {input: 3, output: 15, cache_read: 3, cache_write: 6}}"
        (tmp_path / "thresholds.yaml").write_text(prices, encoding="utf-8")
        found = savings(uncached(job("own", model="own", outcome="ok")), "--json").json
        assert found["items"] == [] and "minor item" not in str(found["notes"])

    def test_a_job_that_misses_only_sometimes_or_no_longer_is_not_listed(self, items):
        sometimes, mended = job("sometimes"), job("mended")
        uncached(sometimes[1::5]), uncached(mended[:-3])
        assert "low_cache" not in items(sometimes) | items(mended)


class TestLastingRise:
    def test_a_new_model_is_to_be_measured(self, items):
        item = items(job("risen", setup=on_opus(12)))["lasting_rise"]
        assert "On 14 December 2026" in item["text"] and "`ci-bench trial` that `claude-opus-4-6`" in item["action"]

    @pytest.mark.parametrize(
        ("markup", "saved"),
        [
            (lambda ago: 3 if 10 < ago < 25 else 1, 0),
            (lambda ago: 0.5 if ago < 20 else 1, 0),
            (lambda ago: 0.2 if 10 < ago < 15 else 1, 0),
            (lambda ago: 2 if ago < 15 else 4 if ago < 40 else 1, 1),
            (lambda ago: 4 if ago < 15 else 2 if ago < 40 else 1, 3),
        ],
        ids=["ended", "fell", "dipped", "partly undone", "two steps"],
    )
    def test_it_is_what_is_left_of_the_rises(self, items, markup, saved):
        found = items(job("changing", setup=lambda ago: {"markup": markup(ago)}))
        amount = found.get("lasting_rise", {}).get("monthly_usd", 0)
        assert amount == approx(saved * usd(last_30(job("changing"))), rel=0.15)

    def test_a_few_runs_are_not_yet_lasting(self, items):
        assert items(job("new", setup=on_opus(2), calls=30, outcome="ok")) == {}
        assert "lasting_rise" in items(job("new", setup=on_opus(3), calls=30, outcome="ok"))

    def test_the_end_of_an_outage_is_none(self, items):
        broken = {"markup": 0.1, "outcome": "error", "passed": True}
        assert items(job("mended", setup=lambda ago: broken if 15 < ago < 30 else {})) == {}

    def test_each_step_is_dated_and_the_advice_is_about_the_largest(self, items):
        item = items(job("twice", setup=lambda ago: {"markup": 4 if ago < 15 else 2 if ago < 40 else 1}))[
            "lasting_rise"
        ]
        assert (
            "16 November" in item["text"] and "11 December" in item["text"] and "--until 2026-12-11" in item["action"]
        )

    def test_a_job_that_has_gone_quiet_has_a_lower_pace(self, items):
        runs = [each for each in job("quiet", setup=on_opus(45)) if days_ago(each) >= 20]
        assert items(runs)["lasting_rise"]["monthly_usd"] == approx(usd(last_30(runs)) * 0.4, rel=0.25)

    def test_its_ratio_is_at_most_that_of_all_runs(self, items):
        runs = job("risen", calls=30, outcome="ok", setup=lambda ago: {"markup": 4} if ago < 40 else {})
        usual = runs[0].cost_usd
        for each in runs[::4]:
            each.cost_usd, each.outcome = 4 * usual, "error"
        finished = [each for each in last_30(runs) if each.succeeded]
        mean_before = 0.75 + 0.25 * 4
        assert items(runs)["lasting_rise"]["monthly_usd"] == approx(usd(finished) * (1 - mean_before / 4), rel=0.05)

    def test_a_rise_from_runs_that_fail_is_theirs_alone(self, items):
        runs = job("stuck")
        for index, each in enumerate(runs):
            if days_ago(each) < 20 and index % 3:
                each.cost_usd, each.outcome = each.cost_usd * 3, "max_turns"
        assert list(items(runs)) == ["unfinished_runs"]


def test_small_items_are_folded_and_a_cheaper_model_is_only_a_trial(savings):
    found = savings(job("costly", model=OPUS, a_day=10), "--json").json
    assert found["items"] == [] and found["avoidable_usd"] == 0
    assert found["notes"][0].startswith("The saving leaves out 1 minor item")
    assert "`ci-bench trial` on `costly` in `acme/shop`" in found["notes"][1]
    cheap = [structs.replace(each, cost_usd=0.001) for each in job("cheap", pushes=lambda ago: 3)]
    assert savings(cheap, "--json").json["items"] == []


def test_a_large_amount_is_listed_or_at_least_named(savings):
    runs = job("large", markup=200, outcome="ok")
    runs[-1].outcome = "error"
    assert "The largest is unfinished runs in `large`" in savings(runs).out
    assert "1. Unfinished runs" in savings(runs[-8:]).out


def test_only_the_spend_of_those_days_and_that_repository_counts(savings):
    ended_at = DAY + timedelta(days=1)
    overnight = {"outcome": "error", "ended_at": ended_at, "cost_by_day": {AS_OF: 2, ended_at.date(): 8}}
    runs = [run(10, f"{name} {n}", repository=name, **overnight) for name in ("o/a", "o/b") for n in range(3)]
    found = savings(runs, "--json", "--repository", "o/a").json
    assert [(item["repository"], item["monthly_usd"]) for item in found["items"]] == [("o/a", 6)]
    assert found["usd_per_month"] == 6


def test_a_sparse_history_names_what_it_cannot_show(savings):
    said = savings([run(2, str(n), series="imported", started_at=DAY - timedelta(days=n)) for n in range(4)]).out
    for kind in ("runaways and lasting rises", "unfinished runs", "repeat runs", "low cache use"):
        assert f"{kind} (needs" in said.partition("could not check for")[2]
    assert "The runs begin on 22 December 2026" in said
    assert "could not" not in savings(job("full", passed=True)).out


@pytest.mark.parametrize(
    ("fields", "note"),
    [
        ({"model": "own-model"}, "needs the model's cache rates"),
        ({"model_calls": None, "tool_calls": None}, "of calls"),
    ],
)
def test_cache_misses_that_cannot_be_priced_are_named(savings, fields, note):
    found = savings([structs.replace(each, **fields) for each in uncached(job("own"))], "--json").json
    assert found["items"] == [] and note in " ".join(found["notes"])


def test_unknown_costs_and_missing_runs_are_never_nothing_to_save(savings):
    unpriced = savings(job("unpriced", pushes=lambda ago: 3, cost_usd=None))
    assert "Where to save is unknown, because no cost is known" in unpriced.out and "$0" not in unpriced.out
    assert "add `--as-of 2026-10-01`" in savings([run(started_at=DAY.replace(month=10, day=1))]).out
    assert savings([], "--json").json["usd_per_month"] is None
    stopped = [each for each in job("stopped") if days_ago(each) > 10]
    assert "are recorded since 14 December 2026" in savings(stopped).out


def test_top_limits_the_list_and_names_stay_text(savings):
    name = HOSTILE.replace("\ud83d", "")
    runs = [each for n in range(3) for each in job(f"{n}{name}", days=30, pushes=lambda ago, n=n: 2 + n)]
    markdown = savings(runs, "--markdown", "--top", 2).out
    html = cmarkgfm.github_flavored_markdown_to_html(markdown)
    assert html.count("<h3>") == 3 and "<h3>Notes" in html and html.count("<pre") == 2
    assert "includes 1 smaller item" in html
    assert "<img" not in html and "raw HTML omitted" not in html
    for text in (markdown, savings(runs).out):
        assert "\x1b" not in text and "##[" not in text and "\n::" not in text
