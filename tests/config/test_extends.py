"""One policy for many repositories."""

from pathlib import Path

import pytest

from ci_bench.config.thresholds import describe_overrides
from ci_bench.core.errors import CiBenchError
from ci_bench.github import load_thresholds
from tests.support.data import NORMAL, costing, write_lines
from tests.support.github import POLICY_TOKEN, commit_trees, git

POLICY = "acme/policy/ci/org.yaml@v1"
CAP = "metrics: {cost_usd: {max: 5}}"


def write(**files):
    for name, text in files.items():
        path = Path(f"{name.replace('__', '/')}.yaml")
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")


def test_a_files_own_keys_win_and_the_rest_is_inherited():
    write(
        org__root="""
strict: true
fields: {tool: a, model: b}
prices: {M: {input: 1, output: 1}, n: {input: 1, output: 1}}
""",
        org__base="""
extends: root.yaml
baseline: {min_runs: 5, last: 50, exclude: [a]}
setup: {paths: [prompts/**]}
metrics: {cost_usd: {max: 5, fail_z: 4}, complexity: null}
series: {"nightly/*": {metrics: {cost_usd: {max: 25, warn_z: 1}}}}
""",
        own="""
extends: ./org/base.yaml
baseline: {min_runs: 7, exclude: b}
setup: {paths: [more]}
metrics: {cost_usd: {max: 9}}
fields: {tool: c}
prices: {m: {input: 2, output: 2}}
""",
    )
    thresholds = load_thresholds("own.yaml")
    rules, cost = thresholds.rules("nightly/big"), thresholds.rules("nightly/big").metrics["cost_usd"]
    assert (rules.strict, rules.baseline.min_runs, rules.baseline.last) == (True, 7, 50)
    assert (cost.max, cost.fail_z, cost.warn_z, "complexity" in rules.metrics) == (9, 4, 1, False)
    assert (rules.baseline.exclude, rules.setup.paths) == ({"a", "b"}, ("prompts/**", "more"))
    assert thresholds.fields == {"tool": "c", "model": "b"}
    assert {model: price.input for model, price in thresholds.prices.items()} == {"m": 2, "n": 1}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a": "extends: a.yaml"}, "cycle: `a.yaml` → `a.yaml`"),
        ({"a": "extends: x/b.yaml", "x__b": "extends: ../x/../a.yaml"}, "cycle: `a.yaml` → `x/b.yaml` → `a.yaml`"),
        ({name: f"extends: {chr(ord(name) + 1)}.yaml" for name in "abcdefghijkl"}, "chain of over 10 files"),
        ({"a": "extends: gone.yaml"}, "a.yaml extends `gone.yaml`, which cannot be found"),
        ({"a": "extends: acme/policy/org.yaml"}, "OWNER/REPO/PATH@REF"),
        ({"a": "extends: https://me:s3cret@example.com/org.yaml"}, r"not `https://example.com/org.yaml`"),
        ({"a": "extends: [b.yaml, c.yaml]"}, "must be a single value"),
        ({"a": "extends: b.yaml", "b": "\nmetrix: {}"}, "b.yaml, line 2: unknown key"),
        ({"a": "extends: x", "x__b": ""}, "cannot read the thresholds"),
        ({"a": "series: {a: {extends: b.yaml}}"}, "unknown key"),
    ],
)
def test_a_wrong_chain_is_a_clear_error(files, message):
    write(**files)
    with pytest.raises(CiBenchError, match=message):
        load_thresholds("a.yaml")


def test_a_policy_in_another_repository_is_read_with_the_baseline_token(action, github):
    github.add_policy(POLICY, "extends: ../caps.yaml")
    github.add_policy("acme/policy/caps.yaml@v1", CAP)
    github.files["main", "thresholds.yaml"] = f"extends: {POLICY}"
    step = action(run=costing(6), baseline_token=POLICY_TOKEN, exit=1)
    assert "s3cret" not in str(step) and len(github.stored()) == 1  # the job's own token still serves for its history
    assert "`baseline-token`" in action(run=costing(6), exit=2).log


def test_a_parent_in_another_repository_cannot_leave_it(action, github):
    github.files["main", "thresholds.yaml"] = f"extends: {POLICY}"
    for parent in ("../../../../shop/contents/x.yaml", "/etc/hostname"):
        github.add_policy(POLICY, f"extends: {parent}")
        assert "outside the repository" in action(run=costing(1), baseline_token=POLICY_TOKEN, exit=2).log


def test_the_command_line_and_the_library_read_it_too(cli, github, monkeypatch):
    github.add_policy(POLICY, "metrics: {cost_usd: {max: 0.05}}")
    write(thresholds=f"extends: {POLICY}")
    monkeypatch.setenv("GITHUB_API_URL", f"{github.url}/api/v3")
    assert "GITHUB_TOKEN" in cli("check", NORMAL, status=2).err
    assert "Could not judge" in cli("check", NORMAL, "--on-error", "warn").err
    monkeypatch.setenv("GITHUB_TOKEN", POLICY_TOKEN)
    cli("check", NORMAL, status=1)
    loaded = load_thresholds("thresholds.yaml", github_token=POLICY_TOKEN, github_api_url=f"{github.url}/api/v3")
    assert loaded.rules().metrics["cost_usd"].max == 0.05


@pytest.mark.parametrize(
    ("parent", "cost", "exit"), [("metrics: {}", 6, 1), ("metrics: {}", 1, 0), ("no: [", 1, 2), (None, 1, 2)]
)
def test_a_parent_is_read_at_the_base_and_a_pull_request_may_not_break_it(action, github, parent, cost, exit):
    base = {"thresholds.yaml": "extends: ci/org.yaml", "ci/org.yaml": CAP}
    request = github.open_pull(7, base, {path: text for path, text in (base | {"ci/org.yaml": parent}).items() if text})
    action(payload={"pull_request": request}, run=costing(cost), on_error="warn", exit=exit)


def test_dropping_a_policy_that_cannot_be_read_mends_nothing(action, github):
    request = github.open_pull(7, {"thresholds.yaml": f"extends: {POLICY}"}, {"thresholds.yaml": "method: log"})
    action(payload={"pull_request": request}, run=costing(6), exit=2)


def test_a_pull_request_cannot_have_a_private_file_quoted(action, github):
    github.add_policy(POLICY, "launch_code: 1234")
    request = github.open_pull(7, {"thresholds.yaml": CAP}, {"thresholds.yaml": f"extends: {POLICY}"})
    step = action(payload={"pull_request": request}, run=costing(1), baseline_token=POLICY_TOKEN, exit=2)
    assert "launch_code" not in str(step)


@pytest.mark.parametrize(("policy", "status"), [(CAP, "learning"), ("prices: {m: {input: 1, output: 1}}", "warn")])
def test_the_agents_job_needs_no_token_unless_the_policy_has_prices(action, github, policy, status):
    github.add_policy(POLICY, policy)
    github.files["main", "thresholds.yaml"] = f"extends: {POLICY}"
    measured = action(mode="measure", session=NORMAL).outputs["packed-run"]
    step = action(run=measured, baseline_token=POLICY_TOKEN)
    assert (step.outputs["status"], "`prices` were not applied" in step.summary) == (status, status == "warn")


@pytest.mark.parametrize("folder", [".", "app"])
def test_the_command_line_reads_the_thresholds_at_a_ref(cli, tmp_path, monkeypatch, folder):
    tree = {"org.yaml": CAP, "thresholds.yaml": "extends: org.yaml", "app/thresholds.yaml": "extends: ../org.yaml"}
    base, head = commit_trees(tree, tree | {"org.yaml": "metrics: {cost_usd: null}"})
    git("checkout", "--quiet", head)
    monkeypatch.chdir(folder)
    expensive = write_lines(tmp_path / "expensive.jsonl", [{"cost_usd": 6}])
    cli("check", expensive)
    cli("check", expensive, "--thresholds-ref", base, status=1)
    assert "--thresholds-ref" in cli("check", expensive, "--thresholds-ref", "gone", "--on-error", "warn", status=2).err
    (tmp_path / "org.yaml").write_text("no: [", encoding="utf-8")
    assert "breaks the thresholds" in cli("check", NORMAL, "--thresholds-ref", base, "--on-error", "warn", status=2).err


def test_a_branch_is_not_blamed_for_a_broken_file_that_its_target_has_since_mended(cli, tmp_path):
    branch, target = commit_trees({"thresholds.yaml": "no: ["}, {"thresholds.yaml": CAP})
    git("checkout", "--quiet", branch)
    cli("check", NORMAL, "--thresholds-ref", target)
    cli("check", write_lines(tmp_path / "expensive.jsonl", [{"cost_usd": 6}]), "--thresholds-ref", target, status=1)


@pytest.mark.parametrize("is_down", [False, True])
@pytest.mark.parametrize(("cost", "exit", "status"), [(4, 0, "error"), (6, 1, "fail")])
def test_without_its_parent_only_a_files_own_cap_can_fail(
    action, github, learnt, no_pauses, is_down, cost, exit, status
):
    github.files["main", "thresholds.yaml"] = f"extends: {POLICY}\n{CAP}"
    if is_down:
        github.faults["acme/policy"] = 502, b""
    assert action(run=costing(cost), on_error="warn", exit=exit).outputs["status"] == status


def test_an_edit_is_not_blamed_for_a_policy_that_the_base_cannot_read_either(action, github):
    base = f"extends: {POLICY}"
    request = github.open_pull(7, {"thresholds.yaml": base}, {"thresholds.yaml": f"{base}\n{CAP}"})
    assert "breaks" not in action(payload={"pull_request": request}, run=costing(1), on_error="warn").log


def test_a_file_that_the_thresholds_link_to_is_not_quoted(action, github, tmp_path):
    write(private="launch_code: 1234")
    request = github.open_pull(7, {"thresholds.yaml": CAP}, {"thresholds.yaml": "../private.yaml"})
    (tmp_path / "workspace/thresholds.yaml").symlink_to("../private.yaml")
    assert "launch_code" not in str(
        [action(payload={"pull_request": request}, run=costing(6), exit=1), github.comments]
    )


def test_a_glob_of_prices_wins_over_the_parents_exact_name():
    write(
        org="prices: {claude-a: {input: 1, output: 1}}",
        own='extends: org.yaml\nprices: {"claude-*": {input: 2, output: 2}}',
    )
    assert list(load_thresholds("own.yaml").prices) == ["claude-*"]


LIMITS = """
metrics: {cost_usd: {max: 5}, total_tokens: {max: 2000000}}
budget: {daily_usd: 100}
series: {"nightly/*": {guard: {max_usd: 3}, budget: {monthly_usd: 300}}}
"""


@pytest.mark.parametrize(
    ("job", "own", "overrides"),
    [
        ("review", "metrics: {cost_usd: {max: 9}}", "`metrics.cost_usd.max` from $5.00 to $9.00"),
        ("review", "metrics: {cost_usd: {max: null}}", "`metrics.cost_usd.max` from $5.00 to off"),
        ("review", "metrics: {total_tokens: null}", "`metrics.total_tokens.max` from 2,000,000 to off"),
        ("review", "guard: {max_usd: 8}", "`guard.max_usd` from $5.00 to $8.00"),
        ("review", "series: {review: {budget: null}}", "`budget.daily_usd` from $100.00 to off"),
        ("nightly/a", "guard: null", "`guard.max_usd` from $3.00 to off"),
        (
            "nightly/a",
            "budget: {daily_usd: 200, monthly_usd: 400}",
            "`budget.daily_usd` from $100.00 to $200.00 and `budget.monthly_usd` from $300.00 to $400.00",
        ),
        ("review", "", None),
        ("review", "guard: null", None),
        ("review", "metrics: {cost_usd: {max: 5, fail_z: null}}\nguard: {max_usd: 0}\nbudget: {daily_usd: 0}", None),
        ("review", "series: {other: {metrics: {cost_usd: null}}}", None),
        ("review", "series: {review: {budget: {daily_usd: 500}}}", None),  # the shared one still applies
        ("nightly/a", "budget: {monthly_usd: 200}", None),
    ],
)
def test_an_override_of_the_policy_is_named_for_the_job_that_it_loosens(job, own, overrides):
    write(org=LIMITS, own=f"extends: org.yaml\n{own}")
    expected = overrides and f"This repository overrides its policy: {overrides}."
    assert describe_overrides(load_thresholds("own.yaml"), job) == expected


def test_an_override_is_shown_for_a_passing_run_and_changes_no_status(action, github, learnt):
    github.add_policy("acme/policy/ci/root.yaml@v1", "budget: {daily_usd: 1}")
    github.add_policy(POLICY, f"extends: root.yaml\nbudget: null\n{CAP}")
    github.files["main", "thresholds.yaml"] = "extends: team.yaml"
    github.files["main", "team.yaml"] = f"extends: {POLICY}\nmetrics: {{cost_usd: {{max: null}}}}"
    step = action(run=costing(1), baseline_token=POLICY_TOKEN)
    note = "This repository overrides its policy: `metrics.cost_usd.max` from $5.00 to off."
    assert step.outputs["status"] == "pass" and note in step.summary and note in github.comments[7][0]["body"]


def test_a_refused_token_for_the_policy_is_named(action, github):
    github.files["main", "thresholds.yaml"], github.faults["acme/policy"] = f"extends: {POLICY}", (401, b"")
    assert "has expired; check the input `baseline-token`" in action(run=costing(1), exit=2).log
