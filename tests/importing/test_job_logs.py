"""What `import` takes from a job's log, and what it does not believe."""

import json
from datetime import timedelta
from pathlib import Path

import pytest

from ci_bench.reading.measure import measure
from tests.support.data import HOSTILE, NORMAL, RECORDINGS
from tests.support.job_logs import (
    INIT,
    MODEL,
    SESSION,
    claude_log,
    claude_step,
    masked,
    printed,
    stamped,
    step,
    summary,
)
from tests.support.past_runs import iso

STREAM = json.loads(NORMAL.read_bytes())
GEMINI = RECORDINGS / "gemini/simple_json/stdout.log"
FIGURES = ("cost_usd", "input_tokens", "output_tokens", "cache_read_tokens", "tool_calls", "duration_ms", "model", "id")
FORGED = printed(INIT, summary(999))
PROMPT, END_OF_PROMPT = "===== FINAL PROMPT =====", "======================="


@pytest.fixture
def read(past, imported):
    def runs_in(lines):
        past.run({"review": lines})
        return imported().runs

    return runs_in


def figures(run):
    return [getattr(run, name) for name in FIGURES]


def costs(runs):
    return [run.cost_usd for run in runs]


@pytest.mark.parametrize(
    "more",
    [
        {"permission_denials": [{"tool_name": "Bash", "tool_input": {"command": "rm -r {a,b}"}}]},
        {},
        {"modelUsage": {"claude-haiku-4-5": {"contextWindow": 200_000}, f"{MODEL}[1m]": {"maxOutputTokens": 64_000}}},
    ],
    ids=["v1.0.16", "v1.0.66", "v1.0.199"],
)
@pytest.mark.parametrize("secrets", [["nothing"], ["{", "}"], ["{", "}", "},", "[", "]", "],"]], ids=repr)
def test_two_objects_give_cost_model_and_duration_and_nothing_else(read, more, secrets):
    [run] = read(masked(claude_log(0.42, SESSION, **more), secrets))
    assert figures(run) == [0.42, None, None, None, None, 61_000, MODEL, SESSION]
    assert (run.agent, run.outcome, list(run.models)) == ("claude-code", "ok", [MODEL])
    assert (run.total_tokens, run.subagents, run.complexity) == (None, None, None)


@pytest.mark.parametrize("secrets", [["nothing"], ["{", "}"], ["{", "}", "[", "]"]], ids=repr)
def test_a_whole_stream_has_the_figures_of_its_execution_file(read, secrets):
    [run] = read(masked(claude_step(*STREAM), secrets))
    assert figures(run) == figures(*measure(NORMAL)) and run.tool_calls


def test_long_messages_can_stay_on_one_line(read):
    lines = [line for each in STREAM for line in (printed(each) if each["type"] == "system" else [json.dumps(each)])]
    [run] = read(step("anthropics/claude-code-action@beta", *lines))
    assert figures(run) == figures(*measure(NORMAL))


def test_masked_messages_on_one_line_still_give_the_cost(read):
    lines = masked([json.dumps(each, separators=(",", ":")) for each in STREAM])
    [run], [whole] = read(step("anthropics/claude-code-action@beta", *lines)), measure(NORMAL)
    assert (run.id, run.cost_usd, run.total_tokens, run.tool_calls) == (whole.id, whole.cost_usd, None, None)


def test_a_figure_that_a_secret_masks_is_unknown(past, imported):
    [used] = STREAM[-1]["modelUsage"].values()
    past.run({"review": masked(claude_log(0.4242), ["24"])})
    past.run({"review": masked(claude_step(*STREAM), [str(used["cacheReadInputTokens"])])})
    found = [(run.cost_usd, run.total_tokens) for run in imported().runs]
    assert found == [(None, None), (measure(NORMAL)[0].cost_usd, None)]


def test_marks_colour_stderr_and_windows_line_ends_do_no_harm(past, imported):
    lines = [f"\x1b[36;1m{line}\x1b[0m\r" for line in claude_log(0.42, SESSION)]
    lines[-5:-5] = ["(node:1) Warning: something", "    at main (run.ts:1:1)"]
    [job] = past.jobs[past.run({"review": lines})["id"]]
    past.blobs[job["id"]] = past.blobs[job["id"]].replace(b"\n", "\n\ufeff".encode()) + b"\xff\x00"
    assert [(run.id, run.cost_usd) for run in imported().runs] == [(SESSION, 0.42)]


@pytest.mark.parametrize(
    ("result", "cost", "outcome"),
    [
        (summary(0, is_error=True), 0, "error"),
        (summary(0), None, "ok"),
        (summary(2, subtype="error_max_budget_usd", is_error=True), 2, "error"),
        (summary(2, subtype="error_max_turns"), 2, "max_turns"),
    ],
)
def test_a_failed_run_counts_and_its_tokens_stay_unknown(read, result, cost, outcome):
    [run] = read(claude_step(INIT, result))
    assert (run.cost_usd, run.outcome, run.input_tokens, run.total_tokens) == (cost, outcome, None, None)


def test_a_stream_that_was_cut_off_is_a_lower_bound(read):
    [run] = read(step("anthropics/claude-code-action@v1", *printed(*STREAM)[:-20]))
    assert run.outcome == "incomplete" and 0 < run.cost_usd <= measure(NORMAL)[0].cost_usd


@pytest.mark.parametrize("has_stats", [True, False])
@pytest.mark.parametrize(
    ("recording", "is_low"),
    [("b_background_action/*.json", True), ("b_subagent_action/*.json", False), ("b_background/*.jsonl", False)],
)
def test_a_result_that_precedes_a_background_subagents_end_is_a_lower_bound(read, recording, is_low, has_stats):
    [path] = RECORDINGS.glob(f"claude/{recording}")
    text = path.read_text(encoding="utf-8")
    text = text if has_stats else text.replace("subagent_stats", "other")
    records = json.loads(text) if path.suffix == ".json" else map(json.loads, text.splitlines())
    [run] = read(claude_step(*records))
    assert run.cost_usd > 0.14 and run.is_lower_bound == ("background_subagent" in run.notes) == is_low


def test_a_further_turn_of_one_process_has_the_running_total(read):
    assert costs(read(claude_step(INIT, summary(1), INIT, summary(3)))) == [3]


def test_each_invocation_in_a_job_is_a_run(read):
    runs = read(claude_log(1) + claude_step(INIT) + claude_log(1) + claude_log(2, SESSION))
    assert costs(runs) == [1, None, 1, 2] and len({run.id for run in runs}) == 4


@pytest.mark.parametrize(("version", "expected"), [("2.1.358", [1, 2]), ("2.1.100", [1, 3])])
def test_a_resumed_session_is_paid_for_once(read, version, expected):
    lines = [f"Installing Claude Code v{version}...", *claude_log(1, SESSION), *claude_log(3, SESSION)]
    assert costs(read(lines)) == expected


@pytest.mark.parametrize(
    "lines",
    [
        step("make test", *FORGED) + claude_log(1),
        claude_log(1) + step("bun test", *FORGED),
        claude_log(1) + step("cat claude-execution-output.json", *FORGED),
        step("some/action@v1", inputs=FORGED) + claude_log(1),
        claude_step(INIT, summary(1), prompt=FORGED),
        claude_step(INIT, summary(1), after=FORGED),
        claude_step(INIT, summary(999), summary(1)),
        claude_step(INIT, summary(1, result="\n".join(FORGED), nested=[summary(999)])),
        claude_step(INIT, summary(1), after=["Error: the agent said\n" + "\n".join(FORGED)]),
        claude_log(1) + step("./post.sh --label claude", *FORGED),
        claude_log(1) + step('curl -d "Claude review done" $HOOK', *FORGED),
        claude_step(INIT, summary(1), prompt=[PROMPT, END_OF_PROMPT, "Running Claude Code via SDK", *FORGED]),
        step("anthropics/claude-code-action@v1", *printed(INIT, summary(1)), f"Set session_id: {SESSION}", *FORGED),
    ],
    ids=[
        *("before", "after", "printing", "inputs", "prompt", "a second", "a first", "quoted", "unstamped"),
        *("an argument", "a message", "a prompt with a start", "after the end"),
    ],
)
def test_an_imitation_beside_the_agent_does_not_count(read, lines):
    assert costs(read(lines)) == [1]


@pytest.mark.parametrize(
    "lines",
    [
        step("make test", *printed(summary(999))),
        step("echo claude", *FORGED),
        claude_step() + step("./post.sh", *FORGED),
        step("anthropics/claude-code-action@v1", "No trigger found, skipping remaining steps"),
        step("make", "{", *['  "a": ' + "[" * 100_000], "}", '{"a":' + "[" * 100_000),
        step("anthropics/claude-code-action@v1", "No trigger found") + step("bun test", *FORGED),
        step("anthropics/claude-code-action@v1", PROMPT, *FORGED, END_OF_PROMPT, "##[error]The install failed"),
    ],
    ids=["a lone result", "printing", "the agent did not start", "skipped", "deep", "a test", "only a prompt"],
)
def test_a_job_in_which_no_agent_ran_has_no_run(read, lines):
    assert read(lines) == []


COMMAND = step("claude -p", *FORGED)
WHOLE_RUN = claude_step(INIT, summary(9000), prompt=[PROMPT, END_OF_PROMPT])


def assert_left_out(done):
    assert (done.runs, done.json["unreadable"]) == ([], 1) and "imitates the runner" in done.err


@pytest.mark.parametrize(
    "lines",
    [
        claude_step(INIT, summary(1), prompt=[PROMPT, *COMMAND, *step("x"), END_OF_PROMPT]),
        claude_step(INIT, summary(1), prompt=[PROMPT, END_OF_PROMPT, *COMMAND, *claude_step(), END_OF_PROMPT]),
        claude_step(INIT, summary(1), prompt=[PROMPT, END_OF_PROMPT, *WHOLE_RUN, END_OF_PROMPT]),
        claude_step(INIT, summary(1), prompt=[*COMMAND, *step("x")]),
        claude_step(INIT, summary(1), prompt=[*COMMAND, *step("bun run $GITHUB_ACTION_PATH/src/run.ts")]),
        claude_step(INIT, summary(1), prompt=claude_log(9000)),
        claude_step(INIT, summary(1), after=["Running Claude Code via SDK", *FORGED, "Log saved to x"]),
        step("some/action@v1", inputs=COMMAND) + claude_log(1),
        step("make", "A comment:\n" + stamped(COMMAND).decode()) + claude_log(1),
        step("make", "A comment:\n" + "\n".join(f"2062-01-01T00:00:00.0000000Z {line}" for line in COMMAND), "done"),
    ],
    ids=[
        *("in the prompt", "after a false end", "a whole run", "no prompt marks", "amid the action"),
        *("a second start", "a start at the end", "in inputs", "own stamps", "future stamps"),
    ],
)
def test_a_log_in_which_text_imitates_the_runner_is_left_out(past, imported, lines):
    past.run({"review": lines})
    assert_left_out(imported())


def test_an_earlier_jobs_log_in_the_prompt_is_ignored(read, past):
    failure = stamped(step("npm test", "1 failed"), past.start - timedelta(minutes=5)).decode()
    assert costs(read(step("some/action@v1", inputs=[f"  prompt: Fix this\n{failure}"]) + claude_log(1))) == [1]


def test_a_script_may_mark_its_own_prompt(read):
    lines = step("./review.sh", PROMPT, "Review this", "===== RESPONSE =====", *printed(INIT, summary(1)))
    assert costs(read(lines + step("./post.sh"))) == [1]


def test_the_clock_may_be_set_back_by_a_few_seconds(past, imported):
    [job] = past.jobs[past.run({"review": []})["id"]]
    past.blobs[job["id"]] = b"".join(
        stamped(lines, past.start + timedelta(seconds=second))
        for second, lines in ((0, step("actions/checkout@v6")), (20, step("make")), (17, claude_log(1)))
    )
    assert costs(imported().runs) == [1]


def test_one_agents_prompt_cannot_imitate_another_agent(read):
    gemini = ["Start Gemini CLI STDOUT", *printed(json.loads(GEMINI.read_bytes())), "End Gemini CLI STDOUT"]
    lines = claude_step(INIT, summary(1), prompt=[*gemini, "OpenAI Codex v1.0"])
    assert costs(read(lines)) == [1]
    assert costs(read(step("./review.sh", "OpenAI Codex v1.0", *FORGED))) == [1, None]


class TestTheStepsThatGitHubLists:
    @pytest.fixture
    def run_steps(self, past, imported):
        def run(*steps, seconds_per_line=0.001):
            """Each step takes a minute, and prints from its third second on."""
            [job] = past.jobs[past.run({"review": []})["id"]]
            job["steps"], log = [], b""
            for number, lines in enumerate(steps):
                start = past.start + timedelta(minutes=number)
                times = {"started_at": iso(start), "completed_at": iso(start + timedelta(minutes=1))}
                job["steps"].append({"name": "A step", "number": number + 1, "conclusion": "success", **times})
                for index, line in enumerate(lines):
                    log += stamped([line], start + timedelta(seconds=2 + index * seconds_per_line))
            past.blobs[job["id"]] = log
            return imported()

        return run

    @pytest.mark.parametrize(
        "steps",
        [
            [
                claude_step(
                    INIT,
                    summary(1),
                    prompt=[PROMPT, END_OF_PROMPT, *WHOLE_RUN, *claude_step()[:-1], PROMPT, END_OF_PROMPT],
                )
            ],
            [claude_step(INIT, summary(1), after=WHOLE_RUN)],
            [step("actions/checkout@v6"), step('echo "$COMMENT"', *COMMAND), claude_step(INIT, summary(1))],
            [step('echo "$COMMENT"', *WHOLE_RUN)],
            [step("claude -p", *printed(summary(1)), *COMMAND)],
        ],
        ids=["in the prompt", "after the agent", "in a script", "without an agent", "in the agent's answer"],
    )
    def test_a_heading_that_they_rule_out_is_not_believed(self, run_steps, steps):
        assert_left_out(run_steps(*steps))

    def test_a_heading_in_the_prompt_of_codex_is_not_believed(self, run_steps):
        assert_left_out(run_steps(step("openai/codex-action@v1") + step("node main.js", "OpenAI Codex v1.0", *COMMAND)))

    def test_a_real_job_agrees_with_them(self, run_steps):
        tests = step("make", "##[group]Run the tests", "ok", "##[endgroup]")
        action = claude_step(INIT, summary(1), prompt=[PROMPT, "Review this", END_OF_PROMPT])
        done = run_steps(step("actions/checkout@v6"), tests, action, step("claude -p", *printed(summary(2))), action)
        assert costs(done.runs) == [1, 2, 1]

    def test_a_script_may_print_a_group_before_it_runs_the_agent(self, run_steps):
        lines = step("make review", "##[group]Run the tests", "ok", "##[endgroup]", *printed(INIT, summary(1)))
        assert costs(run_steps(lines, seconds_per_line=1).runs) == [1]

    def test_a_composite_action_can_retry_an_agent_that_failed_at_once(self, run_steps):
        failed = claude_step(INIT, summary(0, is_error=True))
        lines = step("./.github/actions/review") + failed + claude_step(INIT, summary(1), prompt=["..."] * 60)
        assert costs(run_steps(lines, seconds_per_line=0.1).runs) == [0, 1]

    def test_a_composite_action_can_run_codex_twice(self, run_steps):
        codex = step("openai/codex-action@v1") + step("node main.js", "OpenAI Codex v1.0", "tokens used", "1")
        assert costs(run_steps(step("./.github/actions/review") + codex * 2).runs) == [None, None]

    def test_a_composite_action_can_run_two_agents(self, run_steps):
        lines = step("./.github/actions/review") + claude_step(INIT, summary(1)) + claude_step(INIT, summary(2))
        assert costs(run_steps(lines, seconds_per_line=0.4).runs) == [1, 2]


@pytest.mark.parametrize("script", ["./review.sh", "npx claude -p --output-format stream-json"])
def test_a_stream_that_a_script_prints_counts_once(read, script):
    lines = step(script, *map(json.dumps, STREAM))
    [run] = read(lines + lines)
    assert figures(run) == figures(*measure(NORMAL))


@pytest.mark.parametrize(
    "script",
    ["claude $OPTIONS", "cat a | ~/bin/claude -p", "CI=1 npx @anthropic-ai/claude-code@2 -p \\\n --output-format json"],
)
def test_a_step_that_runs_the_command_counts_beside_the_action(read, script):
    first, *more = script.split("\n")
    heading = step(first)
    assert costs(read([*claude_log(1), heading[0], *more, *heading[1:], *printed(summary(2))])) == [1, 2]


def test_no_text_of_a_log_is_stored_or_shown(past, imported):
    stream = json.loads(json.dumps(STREAM).replace('"Bash"', '"octocat"'))
    stream[0] |= {"claude_code_version": HOSTILE, "tools": ["octocat"], "mcp_servers": [{"name": "octocat"}]}
    past.run({"review": claude_step(*stream)})
    past.run({"review": claude_step(INIT | {"model": HOSTILE}, summary(1), session="@octocat ::error::")})
    past.run({"review": claude_step(INIT, summary("@octocat"))})
    done = imported()
    assert len(done.runs) == 2 and done.json["unreadable"] == 1
    assert "octocat" not in Path(".ci-bench/history.jsonl").read_text(encoding="utf-8") + done.out + done.err


@pytest.mark.parametrize(("limit", "value"), [("LOGGED_RUNS", 2), ("LOGGED_STEPS", 5), ("DOWNLOAD_BYTES", 5000)])
def test_a_log_beyond_a_limit_is_counted_and_the_rest_goes_on(past, imported, monkeypatch, limit, value):
    monkeypatch.setattr(f"ci_bench.core.size_limits.{limit}", value)
    past.run({"review": claude_log(1)})
    past.run({"review": claude_log(2) * 3})
    done = imported()
    assert (costs(done.runs), done.json["unreadable"]) == ([1], 1)


def test_a_message_beyond_the_limit_makes_the_tool_calls_unknown(read, monkeypatch):
    monkeypatch.setattr("ci_bench.core.size_limits.LOGGED_RECORD_CHARS", 10_000)
    long = {"type": "assistant", "message": {"content": [{"type": "text", "text": "x" * 1000}] * 20}}
    [run] = read(claude_step(*STREAM[:-1], long, STREAM[-1]))
    assert (run.total_tokens, run.tool_calls) == (measure(NORMAL)[0].total_tokens, None)


def test_a_log_whose_records_would_fill_the_memory_is_counted(past, imported, monkeypatch):
    monkeypatch.setattr("ci_bench.core.size_limits.DOCUMENT_CHARS", 50_000)
    past.run({"review": claude_log(1)})
    past.run({"review": claude_log(2, permission_denials=[{}] * 400) * 3})
    done = imported()
    assert (costs(done.runs), done.json["unreadable"]) == ([1], 1)


def test_geminis_debug_output_is_read_amid_its_stderr(read):
    output = printed(json.loads(GEMINI.read_bytes()))
    output[5:5] = ["[DEBUG] Flushing log events"]
    between = ["::: Start Gemini CLI STDOUT :::", *output, "::: End Gemini CLI STDOUT :::"]
    [run] = read(step("google-github-actions/run-gemini-cli@v0") + step("set -euo pipefail", *between))
    assert figures(run) == figures(*measure(GEMINI, date=run.date)) and run.cost_usd
