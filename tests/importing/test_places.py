"""An imported run has the `series` and the place that the Action would have given it."""

import json
from datetime import timedelta

import pytest

from tests.support.data import ROOT, costing
from tests.support.github import BASE_SHA, POLICY_TOKEN, REPOSITORY, pull
from tests.support.job_logs import claude_log
from tests.support.past_runs import FILE, iso

PLACE = ("series", "repository", "run_url", "branch", "commit", "pull_request", "on_default_branch")
AGENT = "{uses: anthropics/claude-code-action@v1}"
MISSING = 404, {"message": "Not Found"}


def example(name):
    return (ROOT / "examples" / name).read_text(encoding="utf-8")


def workflow(job="", gate="", name="name: Review"):
    steps = f"[{AGENT}, {{uses: OWNER/ci-bench@v1, with: {{session: auto, {gate}}}}}]"
    return f"{name}\non: push\njobs:\n  lint: {{steps: [run: make]}}\n  review: {{steps: {steps}, {job}}}\n"


def matrix(text, more=""):
    return f"strategy: {{matrix: {text}}}, {more}"


@pytest.mark.parametrize("event", ["pull_request", "push", "push to a pull request", "schedule", "merge_group"])
def test_the_place_is_the_one_that_the_action_stores(past, imported, github, action, event):
    past.workflow(workflow(matrix("{os: [linux], model: [opus]}")))
    request = github.pulls[7] = pull(7)
    head, branch, payload = request["head"]["sha"], "change-7", {"ref": "x"}
    if event in ("push", "schedule"):
        branch = "main"
    elif event == "pull_request":
        payload = {"pull_request": request}
    elif event == "merge_group":
        head, branch = "d" * 40, f"gh-readonly-queue/main/pr-7-{BASE_SHA}"
        payload = {"merge_group": {"head_ref": f"refs/heads/{branch}", "head_sha": head, "base_sha": BASE_SHA}}
    name = event.split()[0]
    run = past.run({"review (linux, opus)": claude_log(1)}, event=name, head_branch=branch, head_sha=head)

    environ = {"GITHUB_RUN_ID": run["id"], "GITHUB_SHA": head, "GITHUB_REF": f"refs/heads/{branch}"}
    values = json.dumps({"os": "linux", "model": "opus"})
    action(name, payload, run=costing(1), matrix=values, environ=environ | {"GITHUB_JOB": "review"})
    [live], [found] = github.stored(), imported().runs
    assert [getattr(found, field) for field in PLACE] == [live.get(field) for field in PLACE]
    assert (found.started_at - past.start).seconds == 60 and found.recorded_at == past.start + timedelta(minutes=9)


def test_the_first_live_check_is_judged_against_the_imported_runs(past, cli, github, action):
    for number in range(12):
        past.run({"review": claude_log(1 + number / 100)}, pull_request=100 + number)
    cli("import", "--baseline", github.history)
    job = {"GITHUB_JOB": "review"}
    assert action(run=costing(1.05), environ=job).outputs["status"] == "pass"
    assert action(run=costing(30), environ=job, exit=1).outputs["status"] == "fail"


@pytest.mark.parametrize(
    ("text", "job", "series"),
    [
        (workflow(name=""), "review", f"{FILE}/review"),
        (workflow("name: Claude / Review (full)"), "Claude / Review (full)", "Review/review"),
        (workflow("name: 'For ${{ github.actor }}'"), "For octocat", "Review/review"),
        (workflow(matrix("{z: [a, b], y: [3.10, '3.10']}")), "review (b, 3.1)", "Review/review/3.1,b"),
        (workflow(matrix("{z: [a], y: ['3.10', on, True]}")), "review (a, true)", "Review/review/true,a"),
        (workflow(matrix("{z: [a, b], include: [{z: b, c: x}]}")), "review (b)", "Review/review/x,b"),
        (workflow(matrix("{z: [a], include: [{z: n, c: x}]}")), "review (n, x)", "Review/review/x,n"),
        (workflow(matrix("{include: [{z: a}, {z: b}]}")), "review (b)", "Review/review/b"),
        (workflow(matrix("{m: [{z: a, y: b}]}")), "review (a, b)", "Review/review/b,a"),
        (workflow(matrix("{z: [a, b]}", "name: Look")), "Look (b)", "Review/review/b"),
        (workflow(matrix("{z: [a, b]}", "name: 'On ${{ matrix.z }}'")), "On b", "Review/review/b"),
        (
            workflow(matrix("{z: [a], y: [1, 2], exclude: [{y: 1}]}", "name: '${{ matrix.z }}'")),
            "a",
            "Review/review/2,a",
        ),
        (workflow(matrix(f"{{z: [{'a' * 120}]}}")), f"review ({'a' * 89}...", f"Review/review/{'a' * 120}"),
        (workflow(matrix("{z: '${{ fromJSON(vars.Z) }}', y: [c]}")), "review (a, c)", "Review/review/c,a"),
        (workflow(matrix("'${{ fromJSON(vars.Z) }}'")), "review (a)", "Review/review/a"),
        (workflow(matrix("{z: [a]}"), "matrix: '{}'"), "review (a)", "Review/review"),
        (workflow(matrix("{z: [a]}"), "series: '${{ github.job }}-${{ matrix.z }}'"), "review (a)", "review-a"),
        (workflow("env: {TOPIC: bugs}", "series: '${{ env.TOPIC }}'"), "review", "bugs"),
        (workflow(gate="mode: guard, series: other"), "review", "Review/review"),
        (example("workflows/two-jobs.yml"), "agent", "review"),
        (example("workflows/two-jobs.yml").replace("series: review", ""), "agent", "Review/gate"),
        (workflow(gate="series: '${{ vars.SERIES }}'"), "review", None),
        (workflow(matrix("'${{ fromJSON(vars.Z) }}'")), "review (a, b)", None),
        (workflow(matrix("{z: [a], y: [1, 2]}", "name: '${{ matrix.z }}'")), "a", None),
        (example("workflows/fork-agent.yml"), "agent", None),
    ],
    ids=lambda value: str(value)[-24:].strip(),
)
def test_the_series_comes_from_the_workflows_file(past, imported, text, job, series):
    past.workflow(text)
    past.run({job: claude_log(1)})
    done = imported(status=0 if series else 2)
    assert [run.series for run in done.runs] == ([series] if series else [])
    assert done.json["needs_series"] == (series is None)


def test_each_agent_of_a_job_gets_the_series_of_the_gate_after_it(past, imported):
    past.workflow(example("workflows/two-agents.yml").replace("openai/codex-action", "anthropics/claude-code-action"))
    past.run({"review": claude_log(1) + claude_log(2)})
    assert [(run.series, run.cost_usd) for run in imported().runs] == [("bugs", 1), ("security", 2)]


def test_a_called_workflow_is_read_with_its_inputs(past, imported, github):
    caller = example("organisation/caller.yml")
    past.workflow(example("workflows/reusable.yml"), ".github/workflows/reusable.yml")
    past.workflow(caller.replace("ORG/platform/", "./").replace("@main", ""))
    past.run({"bugs / agent": claude_log(1), "security / agent": claude_log(2)})
    past.workflow(caller.replace("ORG/platform/", f"{REPOSITORY}/"))
    past.run({"security / agent": claude_log(3)})
    name = past.workflows[FILE]["name"]
    assert [run.series for run in imported().runs] == [f"{name}/bugs", f"{name}/security", f"{name}/security"]


def test_the_file_counts_as_it_was_unless_its_gate_is_newer(past, imported):
    past.workflow(f"name: Review\njobs: {{review: {{steps: [{AGENT}]}}}}")
    past.run({"review": claude_log(1)})
    past.workflow(workflow(gate="series: then"))
    past.run({"review": claude_log(2)})
    past.workflow(workflow(gate="series: today"))
    assert [run.series for run in imported().runs] == ["today", "then"]


def test_without_the_file_no_series_is_guessed(past, imported):
    past.faults["/contents/"] = MISSING
    names = ["review", "review (opus)", "call / agent", "review (a, b)", "Claude review"]
    past.run({name: claude_log(cost) for cost, name in enumerate(names, 1)})
    done = imported(status=2)
    assert (done.runs, done.json["needs_series"]) == ([], 5) and "`Claude review` in `review.yml`" in done.err

    [run] = imported("--job", "claude review", "--series", "mine").runs
    assert (run.series, run.cost_usd) == ("mine", 5)


class TestAPrivateCalledWorkflow:
    ADDRESS = "ORG/platform/.github/workflows/reusable.yml@main"

    @pytest.fixture(autouse=True)
    def caller(self, past, github):
        github.add_policy(self.ADDRESS, example("workflows/reusable.yml"))
        past.workflow(example("organisation/caller.yml").replace("  bugs:\n", "  bugs:\n    name: Look\n"))
        past.run({"Look / agent": claude_log(1), "security / agent": claude_log(2)})

    def test_it_is_read_with_the_policys_token_which_serves_for_nothing_else(self, imported, github, monkeypatch):
        monkeypatch.setenv("CI_BENCH_BASELINE_TOKEN", POLICY_TOKEN)
        assert [run.series for run in imported().runs] == ["Review/bugs", "Review/security"]
        paths = [each.path for each in github.requests if POLICY_TOKEN in str(each.headers)]
        assert paths == ["/repos/ORG/platform/contents/.github/workflows/reusable.yml"]

    def test_without_that_token_the_series_is_asked_for(self, imported):
        done = imported(status=2)
        assert done.runs == [] and "--series" in done.err and "CI_BENCH_BASELINE_TOKEN" in done.err
        [run] = imported("--job", "bugs", "--series", "Review/bugs").runs
        assert (run.series, run.cost_usd) == ("Review/bugs", 1)

    def test_an_expired_token_for_it_does_not_end_the_import(self, past, imported):
        past.faults["/ORG/platform/"] = 401, {"message": "Bad credentials"}
        past.workflow(workflow(), ".github/workflows/other.yml")
        past.run({"review": claude_log(3)}, path=".github/workflows/other.yml", at=past.start - timedelta(days=1))
        done = imported(status=2)
        assert [run.cost_usd for run in done.runs] == [3] and done.err.count("Bad credentials") == 1

    def test_a_relative_call_in_it_stays_in_its_repository(self, past, imported, github, monkeypatch):
        monkeypatch.setenv("CI_BENCH_BASELINE_TOKEN", POLICY_TOKEN)
        inner = ".github/workflows/inner.yml"
        github.add_policy(self.ADDRESS, f"jobs: {{call: {{uses: ./{inner}}}}}")
        github.add_policy(f"ORG/platform/{inner}@main", workflow(gate="series: theirs"))
        past.workflow(workflow(gate="series: ours"), inner)
        past.runs.clear()
        past.run({"security / call / review": claude_log(1)})
        assert [run.series for run in imported().runs] == ["theirs"]

    def test_an_older_file_without_a_gate_does_not_stand_in_for_it(self, past, imported):
        past.runs.clear()
        past.workflow(f"jobs: {{agent: {{steps: [{AGENT}]}}}}", ".github/workflows/old.yml")
        past.workflow("name: Review\njobs: {bugs: {uses: ./.github/workflows/old.yml}}")
        past.run({"bugs / agent": claude_log(1)})
        past.workflow(example("organisation/caller.yml"))
        assert imported(status=2).runs == []


def test_every_lookup_that_only_adds_detail_may_be_missing(past, imported, github):
    past.run({"review": claude_log(1)}, pull_request=3)
    answer = github.interfere
    github.interfere = lambda request: (
        answer(request) if request.path.endswith(("/runs", "/jobs", "/logs")) or "storage" in request.path else MISSING
    )
    [run] = imported("--series", "review").runs
    assert (run.branch, run.pull_request, run.on_default_branch) == ("change-3", None, False)


def test_a_missing_permission_for_pull_requests_is_named(past, imported):
    past.run({"review": claude_log(1)}, pull_request=3)
    past.faults["/pulls"] = 403, {"message": "Resource not accessible by integration"}
    done = imported()
    assert len(done.runs) == 1 and done.err.count("pull-requests: read") == 1


def test_of_a_branchs_pull_requests_the_one_that_was_open_counts(past, imported, github):
    def day(number):
        return past.start + timedelta(days=number)

    head = {"sha": "e" * 40, "ref": "fix", "repo": {"full_name": REPOSITORY}}
    github.pulls[1] = pull(1, state="closed", created_at=iso(day(0)), closed_at=iso(day(2))) | {"head": head}
    github.pulls[2] = pull(2, created_at=iso(day(4))) | {"head": head}
    for number, event in ((1, "pull_request"), (3, "push"), (5, "push")):
        past.run({"review": claude_log(1)}, event=event, head_branch="fix", at=day(number), pull_requests=[pull(2)])
    assert [run.pull_request for run in imported().runs] == [1, None, 2]


def test_a_tag_is_no_branch_and_a_comments_change_is_unknown(past, imported):
    past.tags.add("v1")
    past.run({"review": claude_log(1)}, head_branch="v1")
    past.run({"review": claude_log(1)}, event="issue_comment")
    places = [(run.branch, run.pull_request, run.on_default_branch) for run in imported().runs]
    assert places == [(None, None, False), ("main", None, False)]


def test_a_forks_runs_are_counted_and_not_saved(past, imported, github):
    past.run({"review": claude_log(1)}, pull_request=3, head_repository={"full_name": "fork/shop"})
    past.run({"review": claude_log(1)}, pull_request=4, head_repository=None)
    past.run({"review": claude_log(1)}, event="merge_group", head_branch=f"gh-readonly-queue/main/pr-5-{BASE_SHA}")
    github.pulls[5] = pull(5, "fork/shop")
    done = imported()
    assert (done.runs, done.json["forks"], len(past.downloads)) == ([], 3, 1)


@pytest.mark.parametrize(
    ("options", "costs"),
    [
        (["--workflow", "review.yml"], [1, 2, 3]),
        (["--workflow", FILE], [1, 2, 3]),
        (["--workflow", "Nightly agent"], [4]),
        (["--job", "review"], [1, 2, 4]),
        (["--job", "Look"], [1, 2]),
        (["--job", "Look (b)"], [2]),
        (["--workflow", "Review", "--job", "lint"], [3]),
        (["--days", "10"], [4]),
    ],
    ids=repr,
)
def test_choosing_what_to_import(past, imported, options, costs):
    past.workflow(workflow(matrix("{z: [a, b]}", "name: Look")))
    past.workflow(workflow(name="name: Nightly agent"), ".github/workflows/nightly.yml")
    past.run({"Look (a)": claude_log(1), "Look (b)": claude_log(2), "lint": claude_log(3)})
    past.run({"review": claude_log(4)}, path=".github/workflows/nightly.yml", at=past.start + timedelta(days=15))
    assert [run.cost_usd for run in imported(*options).runs] == costs


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--workflow", "Revue"], "no workflow `Revue` (it has `Review`)"),
        (["--workflow", "revue.yml"], "check the spelling"),
        (["--repository", "acme/../x"], "OWNER/NAME"),
        (["--since", "2026-01-01", "--days", "3"], "--days has no effect"),
    ],
)
def test_a_wrong_option_is_named(past, cli, options, message):
    assert message in cli("import", *options, status=2).err
