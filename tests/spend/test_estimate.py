"""`estimate`, and the diff within `check`."""

import re

import pytest
from msgspec import structs

from tests.support.data import HISTORY, write_lines
from tests.support.github import commit_trees
from tests.support.work import HAIKU, NOW, OPUS, SONNET, series, then, work

USUAL = work().cost_usd
GROWN = work(opening=26_200).cost_usd


@pytest.fixture(autouse=True)
def history(tmp_path):
    return write_lines(tmp_path / ".ci-bench/history.jsonl", series(45))


def commits(before, after):
    return "..".join(commit_trees(before, after))


def test_another_model(cli):
    result = cli("estimate", "--model", OPUS, "--json").json
    assert (result["usd_per_month"], result["new_usd_per_month"]) == pytest.approx((30 * USUAL, 50 * USUAL))
    assert [(each["series"], each["runs"]) for each in result["series"]] == [("review", 30)]


def test_a_switch_gives_a_range_for_each_job_and_for_the_total(cli, history):
    write_lines(history, series(45) + series(45, seed=2, series="deep", model=OPUS))
    result = cli("estimate", "--model", OPUS, "--json").json
    ranges = [(each["ratio_low"], each["ratio_high"]) for each in (*result["series"], result)]
    assert ranges == [(1, 1), pytest.approx((0.35 * 5 / 3, 2.25)), pytest.approx((1.35 * 5 / 8, 2.35 * 5 / 8))]
    printed = cli("estimate", "--model", OPUS).out
    assert re.search(r"review .* \$[\d.]+ to \$[\d.]+ +−42% to \+125%\n", printed)
    assert re.search(r"Total .* \$[\d.]+ to \$[\d.]+ +−16% to \+47%\n", printed)


def test_a_free_model(cli, tmp_path):
    (tmp_path / "thresholds.yaml").write_text("prices: {local: {input: 0, output: 0}}")
    result = cli("estimate", "--model", "local", "--json").json
    assert [(each["new_usd_per_month"], each["ratio_high"]) for each in (result, *result["series"])] == [(0, 0)] * 2
    assert "success" in result["series"][0]["text"]


@pytest.mark.parametrize(
    ("alias", "at_least"),
    [
        ("opus", "claude-opus-5-5"),
        ("sonnet[1m]", "claude-sonnet-5-5"),
        ("haiku", "claude-haiku-5-5"),
        ("default", "claude-opus-5-5"),
        ("best", "claude-fable-5-2"),
    ],
)
def test_an_alias_means_the_newest_model_of_its_family(cli, alias, at_least):
    [named] = re.findall(r"taken as `(.+?)`", cli("estimate", "--model", alias).out)
    assert named >= at_least and named.split("-")[1] == at_least.split("-")[1]
    by_alias, by_name = (cli("estimate", "--model", name, "--json").json for name in (alias, named))
    assert by_alias["new_usd_per_month"] == by_name["new_usd_per_month"]


def test_own_prices_need_the_rates_that_the_work_uses(cli, history, tmp_path):
    (tmp_path / "thresholds.yaml").write_text("prices: {own: {input: 3, output: 15}}")
    assert "lack `cache_read` and `cache_write`" in cli("estimate", "--model", "own").out
    assert cli("estimate", "--model", "own", "--json").json["series"][0]["ratio"] is None
    write_lines(history, [structs.replace(run, cache_read_tokens=0, cache_write_tokens=0) for run in series(45)])
    assert cli("estimate", "--model", "own", "--json").json["series"][0]["ratio"] == pytest.approx(1)


@pytest.mark.parametrize("typed", ["6200", "6,200", "+6200"])
def test_added_tokens_cost_what_a_run_with_them_costs(cli, typed):
    assert cli("estimate", "--add-tokens", typed, "--json").json["new_usd_per_month"] == pytest.approx(30 * GROWN)


def test_changes_add_up_and_tokens_can_go(cli):
    both = cli("estimate", "--add-tokens", -6200, "--model", HAIKU, "--json").json
    assert both["new_usd_per_month"] == pytest.approx(30 * work(opening=13_800, model=HAIKU).cost_usd)


def test_a_job_without_a_cache_pays_for_added_tokens_in_full(cli, history):
    write_lines(history, series(lost=1))
    expected = 30 * work(lost=1, opening=26_200).cost_usd
    assert cli("estimate", "--add-tokens", 6200, "--json").json["new_usd_per_month"] == pytest.approx(expected)


def test_side_models_stay(cli, history):
    write_lines(history, series(models={SONNET: {"cost_usd": USUAL * 0.75}, HAIKU: {"cost_usd": USUAL * 0.25}}))
    assert cli("estimate", "--model", OPUS, "--json").json["series"][0]["ratio"] == pytest.approx(1.5)


def test_every_run_of_the_month_counts_and_every_job(cli, history):
    failed = work(status="fail", over_limit=True, pull_request=1)
    unpriced = structs.replace(work(), cost_usd=None)
    bare = [structs.replace(each, model=None, input_tokens=None) for each in series(40, seed=2, series="bare")]
    write_lines(history, then(series(400, seed=3), *[failed] * 700, unpriced) + bare)
    result = cli("estimate", "--model", OPUS, "--json").json
    assert (result["usd_per_month"], result["new_usd_per_month"]) == pytest.approx(
        (760 * USUAL, (730 * 5 / 3 + 30) * USUAL)
    )
    printed = cli("estimate", "--model", OPUS).out
    assert all(words in printed for words in ("Total", "no change in the cost of `bare`", "cost of 1 run is unknown"))
    assert cli("estimate", "--model", OPUS, "--series", "bare", "--json").json["new_usd_per_month"] is None


def test_a_young_job_is_scaled_up_and_says_so(cli, history):
    write_lines(history, series(5))
    result = cli("estimate", "--add-tokens", 0, "--json").json
    assert result["usd_per_month"] == pytest.approx(30 * USUAL) and "less than 30 days" in result["notes"][0]


def test_a_diff(cli):
    change = commits({"CLAUDE.md": "abc\n"}, {"CLAUDE.md": "abc\n" * 6201, ".mcp.json": '{"mcpServers": {"db": {}}}'})
    printed = cli("estimate", "--diff", change).out
    rise = f"+{GROWN / USUAL - 1:.0%}, about +${30 * (GROWN - USUAL):.2f} a month"
    assert f"6,200 tokens to every run of `review`. The job's bill will change by an estimated {rise}." in printed
    assert "cannot price the MCP server `db`" in printed
    unrelated = cli("estimate", "--diff", commits({}, {"a.py": ""}), "--json").json
    assert unrelated["new_usd_per_month"] == unrelated["usd_per_month"]


@pytest.mark.parametrize(
    ("before", "after", "ratio", "status"),
    [
        ("sonnet", OPUS, 5 / 3, "fail"),
        (SONNET, f"anthropic/{OPUS}", 5 / 3, "fail"),
        (OPUS, "claude-opus-4-8", 1, "pass"),
        ("default", HAIKU, 1 / 3, "pass"),
        ("sonnet", "sonnet[1m]", 1, "pass"),
        (SONNET, "next-years-model", None, "warn"),
    ],
)
def test_the_diff_alone_is_judged(cli, before, after, ratio, status):
    change = commits(*({".claude/settings.json": f'{{"model": "{name}"}}'} for name in (before, after)))
    report = cli("check", "--diff", change, "--no-agent", "--json", status=int(status == "fail")).json
    [finding] = report["setup"]
    assert (report["status"], report["runs"], finding["kind"], finding["ratio"]) == (
        status,
        [],
        "diff",
        pytest.approx(ratio),
    )
    assert cli("check", "--diff", change, "--no-agent", "--accept").out


def test_a_diff_only_warns_while_learning_and_for_an_agent_that_is_not_known(cli, history):
    check = ("check", "--diff", commits({}, {"CLAUDE.md": "abc\n" * 90_000}), "--no-agent", "--json")
    assert cli(*check, status=1).json["verdict"].startswith("Outlier")
    for runs in (series(5), series(agent=None)):
        write_lines(history, runs)
        assert cli(*check).json["status"] == "warn"
    write_lines(history, [])
    assert "90,000 tokens" in cli(*check).json["setup"][0]["text"]


def test_check_and_estimate_give_one_figure_on_a_long_history(cli, history, tmp_path):
    write_lines(history, then(series(), *[work()] * 900))
    change, session = commits({}, {"CLAUDE.md": "abc\n" * 6200}), write_lines(tmp_path / "r.jsonl", [work()])
    [judged] = cli("check", session, "--diff", change, "--json").json["runs"]
    assert judged["setup"][0]["monthly_usd"] == pytest.approx(930 * (GROWN - USUAL))
    assert judged["setup"][0]["text"] == cli("estimate", "--diff", change, "--json").json["series"][0]["text"]


def test_a_missing_session_is_still_an_error_but_shows_the_estimate(cli, tmp_path):
    change = commits({}, {"CLAUDE.md": "abc\n" * 6200})
    printed = cli("check", "gone.json", "--series", "review", "--diff", change, "--summary", "s.md", status=2)
    assert "6,200 tokens" in printed.err and "6,200 tokens" in (tmp_path / "s.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["estimate"], "no change to price"),
        (["estimate", "--model", "nobodys"], "no price is known"),
        (["estimate", "--add-tokens", "many"], "--add-tokens"),
        (["estimate", "--model", OPUS, "--as-of", f"{NOW.year - 2}-01-01"], "no dated run"),
        (["estimate", "--diff", "nowhere..made"], "no commit `nowhere`"),
        (["estimate", "--diff=--output=x..made"], "no commit"),
        (["estimate", "--diff", "..made"], "has no BASE"),
        (["estimate", "--model", OPUS, "--workflow", "a.yml"], "without --diff"),
        (["check", "--no-agent"], "needs --diff"),
    ],
)
def test_what_is_refused(cli, arguments, message):
    commit_trees({})
    assert message in cli(*arguments, status=2).err


def test_a_switch_leaves_the_runs_of_other_models_alone(cli, history):
    write_lines(history, series() + series(seed=2, model=OPUS))
    change = commits(*({".claude/settings.json": f'{{"model": "{name}"}}'} for name in ("sonnet", HAIKU)))
    assert cli("estimate", "--diff", change, "--json").json["series"][0]["ratio"] == pytest.approx((1 + 5) / (3 + 5))


def test_without_a_diff_it_speaks_of_neither_a_diff_nor_a_default_model(cli):
    said = cli("estimate", "--model", "claude-opus-4-6", "--baseline", HISTORY, "--as-of", "2026-12-25").out
    assert "switches `review` to `claude-opus-4-6`" in said and "diff" not in said
