"""Pushes, heavy tasks, the size of a pull request, and loops."""

import random
from datetime import timedelta

import pytest
from msgspec import structs

from ci_bench.check.judge import judge
from ci_bench.check.output import markdown
from ci_bench.core.run import CallStreak
from ci_bench.reading.measure import measure
from tests.support.data import (
    DAY,
    LOOPING,
    RECORDINGS,
    call,
    ordinary,
    read_lines,
    reply,
    result,
    run,
    thresholds,
    usage,
    write_lines,
)
from tests.support.work import OPUS, in_turn, series, work

LOOP = {"same_result": CallStreak("Bash", 9, 9)}


def cost_of(judged, history, settings=None):
    return judge([judged], history, settings).runs[0].metrics["cost_usd"]


def pushes(count, **fields):
    return [run(1.3, f"push-{n}", pull_request=5, run_url=f"u{n}", recorded_at=DAY, **fields) for n in range(count)]


def test_a_pull_request_weighs_as_one_run_under_log():
    assert cost_of(run(), ordinary() + pushes(8)) == cost_of(run(), ordinary() + pushes(1))
    assert cost_of(run(), ordinary() + pushes(8), thresholds("method: classic")).n == 38
    [learning] = judge([run()], pushes(12)).runs
    assert learning.status == "learning" and "leaves out 11 earlier runs" in learning.notes[0]


def test_each_task_stays_and_an_accepted_run_stands_for_its_pull_request():
    assert cost_of(run(), pushes(3, task="a") + pushes(3, task="b")).n == 2
    assert cost_of(run(), [run(9, "dear", pull_request=5, accepted=True), *pushes(30)]).mean == 9


def test_neither_the_last_push_nor_the_last_job_of_a_matrix_is_favoured():
    legs = ({"calls": 50, "model": OPUS}, {"calls": 15}, {"calls": 15})
    history = [work(f"{n}-{k}", pull_request=n, **leg) for n in range(1, 41) for k, leg in enumerate(legs)]
    [judged] = judge([work(**legs[0])], history).runs
    assert (judged.baseline.n, judged.status, judged.setup) == (40, "pass", [])


def test_the_history_is_read_far_enough_for_that(cli, tmp_path):
    old = ordinary(200, started_at=DAY - timedelta(days=9))
    history = write_lines(tmp_path / "h.jsonl", old + pushes(400))
    [judged] = cli("check", write_lines(tmp_path / "r.jsonl", [run()]), "--baseline", history, "--json").json["runs"]
    assert judged["baseline"]["n"] == 200


def test_a_pull_requests_total_includes_a_push_from_before_its_baseline(cli, tmp_path):
    first_push = run(2, "first", pull_request=5, started_at=DAY - timedelta(days=9))
    history = write_lines(tmp_path / "h.jsonl", [first_push, *ordinary(300, started_at=DAY - timedelta(days=1))])
    latest_push = write_lines(tmp_path / "r.jsonl", [run(1, started_at=DAY)])
    [judged] = cli("check", latest_push, "--baseline", history, "--pull-request", "5", "--json").json["runs"]
    assert judged["setup"] == [] and judged["pull_request"] == {"runs": 2, "usd": 3, "is_lower_bound": False}


def with_heavy(*heavy):
    history = ordinary(started_at=DAY)
    for index, each in enumerate(heavy):
        history.insert(5 + 6 * index, structs.replace(each, id=f"heavy-{index}"))
    return history


def failed_on(number, cost=15, **fields):
    return run(cost, pull_request=number, status="fail", over_limit=True, **fields)


@pytest.mark.parametrize(
    ("judged", "heavy", "status"),
    [
        (run(16), [failed_on(1), failed_on(2, 18)], "warn"),
        (run(16), [run(15), run(18)], "warn"),
        (run(4), [failed_on(1, 4), failed_on(2, 4)], "warn"),
        (run(16, task="big"), [run(15, task="big")], "warn"),
        (run(16, task="big"), [run(15, task="big"), run(1, task="big")], "fail"),
        (run(16), [failed_on(1)], "fail"),
        (run(16), [failed_on(1), failed_on(1, 18), failed_on(1, 17)], "fail"),
        (run(16), [run(15, commit="a"), run(18, commit="a")], "fail"),
        (run(16, commit="a"), [run(15, commit="a"), run(18, commit="b")], "fail"),
        (run(50), [failed_on(1), failed_on(2, 18)], "fail"),
        (run(16), [failed_on(1, 90), failed_on(2, 90)], "fail"),
        (run(16, **LOOP), [failed_on(1), failed_on(2)], "fail"),
        (run(16), [failed_on(1, **LOOP), failed_on(2, **LOOP), failed_on(3, **LOOP)], "fail"),
        (run(16), [failed_on(1, outcome="max_turns"), failed_on(2, outcome="incomplete"), failed_on(3)], "fail"),
    ],
)
def test_a_recurring_heavy_task_only_warns_and_runaways_hide_nothing(judged, heavy, status):
    report = judge([judged], with_heavy(*heavy))
    assert report.status == status and ("recurring kind of task" in markdown.comment(report)) == (status == "warn")


def test_a_heavy_task_is_still_held_to_its_cap_and_to_its_other_figures():
    history = [structs.replace(each, tool_calls=10) for each in with_heavy(failed_on(1), failed_on(2))]
    assert judge([run(16, tool_calls=10)], history, thresholds("metrics: {cost_usd: {max: 10}}")).status == "fail"
    assert judge([run(16, tool_calls=900)], history).status == "fail"


def test_the_limit_of_a_heavy_task_does_not_creep_up():
    costs = [each for cost in (12, 12, 20, 20, 20, 36) for each in (cost, 0.5)]
    runs = (work(cost_usd=cost, cost_source=str(n), pull_request=n) for n, cost in enumerate(costs, 1))
    assert [each.status for each in in_turn(series(), *runs)][::2] == ["fail"] * 2 + ["warn"] * 3 + ["fail"]


@pytest.mark.parametrize("heavy", [(run(15), run(15)), (failed_on(1), failed_on(2))])
def test_a_few_dear_runs_in_a_long_baseline_are_chance(heavy):
    history = with_heavy(*heavy) + ordinary(150, seed=2, started_at=DAY)
    assert judge([run(16)], history).status == "fail"


def sized(power):
    chance = random.Random(1)
    lines = [round(100 * chance.lognormvariate(0, 0.6)) for _ in range(30)]
    return [
        structs.replace(each, cost_usd=each.cost_usd * (size / 100) ** power, changed_lines=size)
        for each, size in zip(ordinary(), lines, strict=True)
    ]


def test_a_trend_that_may_be_chance_gives_no_room():
    noisy = [structs.replace(each, cost_usd=each.cost_usd * (0.5, 1, 2)[n % 3]) for n, each in enumerate(sized(0.2))]
    assert cost_of(run(7, changed_lines=1600), noisy).room is None


def test_a_large_pull_request_gets_room_where_size_predicts_cost():
    report = judge([run(7, changed_lines=1600)], sized(0.7))
    assert (report.status, report.runs[0].metrics["cost_usd"].room) == ("pass", "size")
    assert "it changes 1,600 lines" in markdown.comment(report).partition("<details>")[0]
    limit = report.runs[0].metrics["cost_usd"].limit
    assert [cost_of(run(limit * each, changed_lines=1600), sized(0.7)).status for each in (0.999, 1.001)] == [
        "warn",
        "fail",
    ]


@pytest.mark.parametrize(
    ("judged", "history", "settings"),
    [
        (run(7, changed_lines=1600), sized(0), ""),
        (run(7, changed_lines=1600), sized(0.7)[:12], ""),
        (run(7, changed_lines=100), sized(0.7), ""),
        (run(7), sized(0.7), ""),
        (run(300, changed_lines=10**7), sized(0.7), ""),
        (run(7, changed_lines=1600), sized(0.7), "method: classic"),
        (run(7, changed_lines=1600), sized(0.7), "metrics: {cost_usd: {max: 5}}"),
    ],
)
def test_and_nowhere_else(judged, history, settings):
    assert judge([judged], history, thresholds(settings)).status == "fail"


def test_a_loop_is_named_while_learning():
    report = judge(measure(LOOPING), [])
    assert (report.status, report.verdict.partition(";")[0]) == ("warn", "Learning — 0 of 10 runs")
    assert "one `Bash` call was repeated 6 times and failed each time" in markdown.comment(report)


def looped(tmp_path, outputs, between=0, **lane):
    records = []
    for n, output in enumerate(outputs):
        more = {key: f"{value}{n}" for key, value in lane.items()}
        records += [reply(f"m{n}", usage(9), call(f"t{n}", command="make"), **more), result(f"t{n}", output, **more)]
        for other in (f"{n}-{k}" for k in range(between)):
            records += [reply(f"m{other}", usage(9), call(other, command=other)), result(other)]
    return judge(measure(write_lines(tmp_path / "S.jsonl", [*records, reply("end", usage(9))])), []).status == "warn"


def test_a_loop_is_the_same_result_five_times_in_twenty_calls_of_one_agent(tmp_path):
    assert looped(tmp_path, ["no"] * 5) and looped(tmp_path, ["no"] * 5, between=3)
    assert looped(tmp_path, [f"{'x' * 500} 1 failed in 0.{9 + n}s" for n in range(5)])
    assert not looped(tmp_path, ["no"] * 4) and not looped(tmp_path, ["no"] * 9, between=4)
    assert not looped(tmp_path, [f"{'x' * 500} {n} failed {'x' * 500}" for n in range(12)])
    assert not looped(tmp_path, ["no"] * 9, isSidechain="yes", agentId="helper")


def test_the_ids_that_codex_wraps_an_output_in_do_not_hide_a_loop(tmp_path):
    [path] = (RECORDINGS / "codex/simple/sessions").rglob("*.jsonl")
    *records, last = read_lines(path)
    for n in range(6):
        output = f"Chunk ID: a{n}f\nWall time: 0.0{n} seconds\nProcess exited with code 1\nOutput:\nno\n"
        items = [{"type": "function_call", "arguments": "make"}, {"type": "function_call_output", "output": output}]
        records += [{"type": "response_item", "payload": item | {"name": "sh", "call_id": str(n)}} for item in items]
    assert measure(write_lines(tmp_path / "r.jsonl", [*records, last]))[0].same_result == CallStreak("sh", 6, 6)


@pytest.mark.parametrize(("calls", "failures", "status"), [(8, 0, "warn"), (7, 4, "learning"), (5, 5, "warn")])
def test_without_results_the_calls_alone_tell(calls, failures, status):
    assert judge([run(repeated_call=CallStreak("Bash", calls, failures))], []).status == status


def test_a_job_that_always_waits_is_not_looping():
    def waiting(calls):
        return {"same_result": CallStreak("Bash", calls, 0)}

    assert [judge([run(**waiting(n))], ordinary(**waiting(6))).status for n in (8, 12)] == ["pass", "warn"]
