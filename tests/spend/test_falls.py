"""The saving that `spend` and the page measure once a job's spend has fallen and stayed down."""

import itertools
import random
from datetime import timedelta

import pytest
from pytest import approx

from tests.support.data import DAY, run, write_lines
from tests.support.jobs import AS_OF, days_ago, job, last_30, usd
from tests.support.page import part, text_of
from tests.support.work import HAIKU


@pytest.fixture
def falls(cli, tmp_path):
    def ask(runs):
        history = write_lines(tmp_path / "h.jsonl", runs)
        return cli("spend", "--from", "2026-12-01", "--to", AS_OF, "--baseline", history, "--json").json["falls"]

    return ask


def on_haiku(since, **more):
    return lambda ago: {"model": HAIKU, **more} if ago < since else {}


def test_cheaper_runs_give_the_same_saving_in_every_output(falls, cli, tmp_path):
    [fall] = falls(job("review", a_day=12, setup=on_haiku(15), passed=True))
    saved = usd(last_30(job("review", a_day=12))) * 2 / 3
    assert (fall["date"], fall["unit"], fall["monthly_usd"]) == ("2026-12-11", "run", approx(saved, rel=0.1))
    assert fall["monthly_usd_low"] < saved < fall["monthly_usd_high"]
    assert (
        "to `claude-haiku-4-5`" in fall["text"] and "The success rate held: 100% before, and 100% now." in fall["text"]
    )

    spend = ("spend", "--month", "2026-12", "--baseline", "h.jsonl")
    assert fall["text"] in cli(*spend).out and fall["text"] in cli(*spend, "--markdown").out
    cli("report", "--as-of", AS_OF, "--baseline", "h.jsonl", "-o", "r.html")
    changes = text_of(part((tmp_path / "r.html").read_text(encoding="utf-8"), "changes"))
    assert fall["text"].replace("`", "") in changes and changes.count("11 December") == 1


@pytest.mark.parametrize("seed", range(3))
def test_fewer_runs_for_each_pull_request(falls, seed):
    [fall] = falls(job("review", pushes=lambda ago: 1 if ago < 15 else 3, seed=seed))
    saved = usd(last_30(job("review", pushes=lambda ago: 3, seed=seed))) * 2 / 3
    assert (fall["unit"], fall["monthly_usd"]) == ("pull_request", approx(saved, rel=0.15))
    assert "the mean pull request became" in fall["text"]
    assert (
        fall["date"] in ("2026-12-10", "2026-12-11", "2026-12-12")
        and "Each now takes 1.0 runs instead of 3.0" in fall["text"]
    )


def test_dropping_cheap_repeats_saves_only_their_cost_and_is_no_rise(falls, cli):
    runs = job("review", pushes=lambda ago: 1 if ago < 15 else 5)
    for each in runs:
        each.cost_usd /= 1 if each.id.endswith("-0") else 4
    [fall] = falls(runs)
    assert fall["monthly_usd"] == approx(usd(last_30(job("review"))), rel=0.2)
    assert "lasting_rise" not in cli("savings", "--as-of", AS_OF, "--baseline", "h.jsonl", "--json").out


def test_two_edits_on_one_day_are_one_saving(falls):
    [fall] = falls(job("review", pushes=lambda ago: 1 if ago < 15 else 3, setup=on_haiku(15)))
    assert fall["monthly_usd"] == approx(usd(last_30(job("review"))) * (3 - 1 / 3), rel=0.15)


def test_two_edits_in_turn_are_each_measured_and_add_up(falls):
    first, second = falls(job("review", pushes=lambda ago: 1 if ago < 35 else 3, setup=on_haiku(15)))
    assert (first["unit"], second["unit"]) == ("pull_request", "run")
    total = first["monthly_usd"] + second["monthly_usd"]
    assert total == approx(usd(last_30(job("review"))) * (3 - 1 / 3), rel=0.15)


@pytest.mark.parametrize(("every", "waste"), [(12, {"markup": 20}), (5, {"markup": 4, "outcome": "max_turns"})])
def test_an_end_to_runaways_or_to_failures(falls, every, waste):
    numbers = itertools.count()
    runs = job("review", a_day=8, setup=lambda ago: waste if next(numbers) % every == 0 and ago >= 24 else {})
    [fall] = falls(runs)
    saved = usd(last_30(job("review", a_day=8))) * (waste["markup"] - 1) / every
    assert fall["monthly_usd"] == approx(saved, rel=0.2) and "Fewer runs fail or run away." in fall["text"]


def test_a_holiday_or_a_silent_job_saves_nothing(falls):
    chance = random.Random(1)
    events = job("triage", a_day=30, pull_request=None)
    assert falls([each for each in events if chance.random() < (0.1 if days_ago(each) < 12 else 0.5)]) == []
    assert falls([each for each in job("silent", setup=on_haiku(40)) if days_ago(each) > 20]) == []


def test_a_later_rise_takes_its_part_back(falls):
    [fall] = falls(job("review", a_day=8, setup=lambda ago: {"markup": 0.6 if ago < 10 else 0.2 if ago < 30 else 1}))
    assert fall["ratio"] == approx(0.6, rel=0.1)


def test_unpriced_runs_add_nothing_to_a_saving(falls):
    runs = job("review", a_day=8, calls=30, pushes=lambda ago: 3 if ago < 20 else 8)
    for each in runs[::5]:
        each.cost_usd = None if days_ago(each) < 20 else each.cost_usd
    [fall] = falls(runs)
    assert fall["ratio"] == approx(3 / 8, rel=0.1)


def test_splitting_a_ci_run_into_cheaper_sessions_saves_nothing(falls):
    chance, runs = random.Random(1), []
    for number in range(400):
        fields = {"started_at": DAY - timedelta(days=chance.uniform(0, 90)), "run_url": f"https://ci.example/{number}"}
        parts = 2 if fields["started_at"] > DAY - timedelta(days=20) else 1
        runs += [run(chance.uniform(1.8, 2.2) / parts, f"{number} {part}", **fields) for part in range(parts)]
    assert falls(runs) == []


def test_a_job_is_read_whole_only_if_its_runs_fit(falls, monkeypatch):
    runs = job("large", a_day=12, setup=on_haiku(15)) + job("small", setup=on_haiku(15))
    assert [fall["series"] for fall in falls(runs)] == ["large", "small"]
    monkeypatch.setattr("ci_bench.spend.search._MAX_WHOLE_RUNS", 1000)
    assert [fall["series"] for fall in falls(runs)] == ["small"]


def test_a_slower_schedule(falls):
    hours = [hour for hour in range(90 * 24) if hour >= 14 * 24 or hour % 6 == 0]
    [fall] = falls([run(1 + hour % 5 / 50, str(hour), started_at=DAY - timedelta(hours=hour)) for hour in hours])
    assert (fall["unit"], fall["monthly_usd"]) == ("day", approx(20 * 30 * 1.04, rel=0.1))


def test_undoing_a_rise(falls):
    [fall] = falls(job("review", setup=lambda ago: {"markup": 2} if 14 <= ago < 40 else {}))
    assert fall["monthly_usd"] == approx(usd(last_30(job("review"))), rel=0.15)


def test_a_history_that_begins_in_the_period(falls):
    assert len(falls(job("young", days=24, a_day=8, setup=on_haiku(10)))) == 1


@pytest.mark.parametrize(
    "shape",
    [
        {"setup": on_haiku(4)},
        {"pushes": lambda ago: 1 if ago < 4 else 3},
        {"pushes": lambda ago: 1 if 5 < ago < 20 else 3},
        {"setup": lambda ago: {"markup": 0.3} if 8 < ago < 22 else {}},
        {"setup": lambda ago: {"markup": 4} if 14 < ago < 23 else {}},
        {"setup": on_haiku(70)},
        {"setup": lambda ago: {"markup": 0.5, **({"cost_usd": None} if ago % 2 else {})} if ago < 20 else {}},
        {"setup": on_haiku(20), "pushes": lambda ago: 3 if ago < 20 else 1},
        {"setup": lambda ago: {"markup": 0.05, "outcome": "error"} if ago < 20 else {}},
    ],
    ids=[
        *("too recent", "too recent pushes", "pushes came back", "came back", "an incident", "long ago", "unpriced"),
        *("cheaper runs but more", "an outage"),
    ],
)
def test_what_is_no_saving(falls, shape):
    assert falls(job("review", **shape)) == []


def test_fewer_pull_requests_and_pushes_still_to_come_are_no_saving(falls):
    chance = random.Random(1)
    runs = [
        each for n in range(12) for each in job(f"{n}", a_day=2, pushes=lambda ago: 1 + int(chance.expovariate(0.4)))
    ]
    quiet = [each for each in job("holiday", pushes=lambda ago: 3) if days_ago(each) > 14 or each.pull_request % 4 == 0]
    assert falls(runs + quiet) == []


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        ({"passed": True}, {"passed": False}, "But the success rate fell: 100% before, and 0% now."),
        ({"outcome": "ok"}, {}, "The share of runs that finish held: 100% before, and 100% now. Record `passed`"),
        ({"outcome": None}, {}, "Whether success held is unknown. Record `passed`"),
        ({"outcome": "ok"}, {"passed": True}, "recorded on only one side"),
    ],
)
def test_whether_success_held(falls, before, after, said):
    [fall] = falls(job("review", setup=lambda ago: before | on_haiku(15, **after)(ago)))
    assert said in fall["text"] and fall["success"]["fell"] == said.startswith("But")


def test_too_few_runs_do_not_show_that_success_held(falls):
    [fall] = falls(job("review", a_day=1, setup=lambda ago: {"passed": bool(ago % 3)} | on_haiku(12)(ago)))
    assert "too few runs to tell whether the success rate held" in fall["text"]
