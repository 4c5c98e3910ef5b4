"""Holds this version to what each release stored and offered. PostgreSQL's part is in system/test_postgres.py."""

import hashlib
import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
from msgspec import structs

from ci_bench.core.errors import HistoryError
from ci_bench.core.run import Run
from ci_bench.github import load_thresholds
from ci_bench.reading.measure import measure
from tests.released import AT_760A215, AT_C4CE732, interface
from tests.support.data import costing, ordinary, reply, run, usage, write_lines
from tests.support.github import BASE_SHA, BOT, REPOSITORY, commit_trees, git, pull
from tests.support.job_logs import claude_log
from tests.support.released_contract import ReleasedContract, each_release
from tests.support.store_contract import add, read
from tests.support.work import OPUS, SONNET, series, work


class TestFile(ReleasedContract):
    @pytest.fixture
    def location(self, tmp_path):
        return str(tmp_path / "history.jsonl")

    @pytest.fixture
    def released(self, release, location):
        return shutil.copy(release.folder / "history.jsonl", location)


class TestGit(ReleasedContract):
    @pytest.fixture
    def location(self, tmp_path):
        git("init", "--quiet", "--bare", tmp_path / "remote.git")
        return f"git+{(tmp_path / 'remote.git').as_uri()}"

    @pytest.fixture
    def released(self, release, location, tmp_path):
        git("-C", tmp_path / "remote.git", "fetch", release.folder / "history.bundle", "ci-bench-data:ci-bench-data")
        return location

    @pytest.mark.parametrize("release", [AT_760A215], ids=str)
    def test_one_commit_migrates_the_branch_so_a_failed_push_changes_nothing(self, release, released, tmp_path):
        def on_branch(*command):
            return git("-C", tmp_path / "remote.git", *command, "ci-bench-data").split()

        before, commits, hook = read(released), on_branch("rev-list"), tmp_path / "remote.git/hooks/pre-receive"
        hook.write_text("#!/bin/sh\nexit 1\n", encoding="utf-8")
        hook.chmod(0o755)
        with pytest.raises(HistoryError):
            add(released, [Run(id="new")])
        assert on_branch("rev-list") == commits and read(released) == before

        hook.unlink()
        assert add(released, [Run(id="new")]) == 1 and on_branch("rev-list")[1:] == commits
        assert not [path for path in on_branch("ls-tree", "-r", "--name-only") if "/index/" in path]
        assert read(released, series="whole", repository="none/other") == [Run(id="new")]


@each_release
def test_nothing_is_taken_from_the_interface(release):
    in_no_manual = {"python Run.broke_off", "python Run.figures", "python Run.key"}
    in_no_manual |= {f"python Run.{name}(self) position 0, required" for name in ("figures", "key")}
    assert sorted(set(release.text("interface.txt").splitlines()) - in_no_manual - set(interface.facts(release))) == []


def test_the_thresholds_of_c4ce732_keep_their_meaning():
    thresholds = load_thresholds(AT_C4CE732.thresholds)

    def settings(series, metric):
        rule = thresholds.rules(series).metrics[metric]
        return rule.warn_z, rule.fail_z, rule.min_increase, rule.max

    assert {metric: settings("a", metric) for metric in thresholds.rules("a").metrics} == {
        "cost_usd": (1.5, 2.5, 0.02, 5),
        "total_tokens": (2, 3, 10_000, 2_000_000),
        "tool_calls": (None, 3, 5, None),
        **dict.fromkeys(
            ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"), (2, 3, None, None)
        ),
        **dict.fromkeys(("model_calls", "distinct_tools", "subagents", "subagent_cost_usd"), (2, 3, None, None)),
        "duration_ms": (2, None, None, None),
        "depth": (2, 3, None, 2),
        "replay_overhead": (2, 3, None, 99),
    }
    nightly = thresholds.rules("nightly/big")
    assert (nightly.method, nightly.strict, nightly.baseline.include) == ("classic", True, "default-branch")
    assert (nightly.baseline.last, nightly.baseline.max_age_days, nightly.baseline.min_runs) == (150, None, 3)
    assert f"{nightly.baseline.since:%Y-%m-%d}" == "2026-01-01"
    assert settings("nightly/big", "cost_usd")[3] == 25 and settings("nightly/big", "subagents") == (
        None,
        2,
        None,
        None,
    )
    assert (thresholds.prices["gemini-*"].web_search, thresholds.fields["cost_usd"]) == (0.02, "usage.cost")


class TestThresholdsOf760a215:
    CAPPED = (("total_tokens", 1000), ("depth", 0), ("replay_overhead", 1))  # a run without them cannot be judged

    @pytest.fixture
    def check(self, cli):
        def report(name, judged, history, *options):
            judged = structs.replace(judged, **{key: judged.value(key) or value for key, value in self.CAPPED})
            files = write_lines(Path("run.jsonl"), [judged]), "--baseline", write_lines(Path("h.jsonl"), history)
            options = ("--series", name, "--thresholds", AT_760A215.thresholds, *options)
            return cli("check", *files, *options, "--json", status=None).json

        return report

    @pytest.mark.parametrize(
        ("name", "size"), [("a", 28), ("short", 5), ("fresh", 22), ("restarted", 10), ("trunk", 4), ("renamed", 28)]
    )
    def test_baseline(self, check, name, size):
        stored_as = "a" if name == "renamed" else name
        history = ordinary(series=stored_as, on_default_branch=True)[:4]
        history += ordinary(series=stored_as, on_default_branch=False)[4:]
        baseline = check(name, run(), history)["runs"][0]["baseline"]
        assert (baseline["n"], baseline["min_runs"], baseline["method"]) == (size, 3, "log")

    def test_metrics(self, check):
        def metrics(name, cost=1):
            return check(name, run(cost, tool_calls=10), ordinary(series=name, tool_calls=10))["runs"][0]["metrics"]

        uncapped = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "model_calls")
        uncapped += ("tool_calls", "duration_ms", "distinct_tools", "subagents", "subagent_cost_usd")
        caps = {"cost_usd": 9, "total_tokens": 2_000_000, "depth": 2, "replay_overhead": 99}
        assert {name: each["max"] for name, each in metrics("a").items()} == caps | dict.fromkeys(uncapped)
        assert metrics("a")["tool_calls"]["limit"] == 30 and metrics("nightly/big")["cost_usd"]["max"] == 25
        for cost, lowest_z, status in ((1.25, 1, "pass"), (1.35, 1.5, "warn"), (1.52, 2.5, "fail")):
            judged = metrics("a", cost)["cost_usd"]
            assert lowest_z < judged["z"] < lowest_z + 0.5 and judged["status"] == status

    def test_method_and_strict(self, check):
        nightly = check("nightly/big", run(), [])
        assert (nightly["status"], nightly["runs"][0]["baseline"]["method"]) == ("fail", "classic")
        assert check("a", run(), [])["status"] != "fail"

    @pytest.mark.parametrize(("name", "status"), [("a", "warn"), ("touchy", "fail"), ("calm", "pass"), ("free", None)])
    def test_setup(self, check, name, status):
        """Opus costs 1.67 times as much."""
        paths = ["prompts/a.txt", "skills/b.txt"]
        diff = "..".join(commit_trees({"c.txt": "a"}, dict.fromkeys([*paths, "c.txt"], "b")))
        report = check(name, work(model=OPUS), series(series=name), "--pull-request", 1, "--diff", diff)
        found = [(each["status"], each["files"]) for each in report["runs"][0]["setup"] if each["kind"] == "price"]
        assert found == ([(status, paths)] if status else [])

    @pytest.mark.parametrize(
        ("name", "budgets"),
        [
            ("a", {("pull_request", None, 200), ("daily", None, 1000), ("monthly", None, 15000)}),
            ("nightly/big", {("pull_request", None, 200), ("monthly", None, 15000), ("monthly", "nightly/big", 300)}),
            ("free", set()),
        ],
    )
    def test_budget(self, check, name, budgets):
        found = check(name, run(), [], "--pull-request", 1)["budgets"]
        assert {(each["kind"], each["series"], each["budget_usd"]) for each in found} == budgets

    def test_guard(self, guard, action, github):
        for name in ("thresholds.yaml", "parent.yaml"):
            github.files[BASE_SHA, name] = AT_760A215.text(name)
        now = datetime.now(UTC)
        for name in ("a", "roomy"):
            add(github.history, [run(1, f"{name}-{n}", series=name, started_at=now) for n in range(20)])
        judged = costing(1, started_at=now, **dict(self.CAPPED))
        gate = action(series="a", run=judged, save="false").outputs["report-path"]
        gates_limit = json.loads(Path(gate).read_bytes())["runs"][0]["metrics"]["cost_usd"]["limit"]
        for name, usd in {"a": 3 * gates_limit, "roomy": 12, "capped": 1.5, "learning": 30, "free": 9}.items():
            done = guard(series=name)
            assert float(done.outputs["limit-usd"]) == pytest.approx(usd, abs=0.001), name
            assert ("5 times" in done.log) == (name != "free"), done.log

    def test_prices(self):
        def cost(model, used):
            session = write_lines(Path("session.jsonl"), [reply("m", used, model=model)])
            return measure(session, thresholds=load_thresholds(AT_760A215.thresholds))[0].cost_usd

        writes = {"ephemeral_5m_input_tokens": 3000, "ephemeral_1h_input_tokens": 1000}
        used = usage(1000, 2000, 7000, 4000, cache_creation=writes, server_tool_use={"web_search_requests": 1})
        assert cost("dear-1", used) == pytest.approx(0.01 + 0.08 + 0.014 + 0.045 + 0.025 + 0.5)
        assert cost("own", usage(1000, 2000)) == pytest.approx(0.001 + 0.008)
        assert cost("own", usage(1000, 2000, 7000)) is None  # it has no rate for cached tokens
        assert cost("gpt-5", usage(1000, 2000, 7000)) == pytest.approx(0.005 + 0.06 + 0.0035)

    def test_fields(self, cli):
        options = ("--thresholds", AT_760A215.thresholds, "--json")
        [ours] = cli("measure", AT_760A215.folder / "steps.jsonl", *options).lines
        theirs = next(line for line in AT_760A215.lines if line["id"] == "nightly")
        del theirs["series"], theirs["recorded_at"]
        assert {name: ours[name] for name in theirs} == theirs


@each_release
def test_a_released_comment_is_updated_and_still_bounds_the_label(release, action, github, learnt):
    github.pulls[7] = pull()  # whose head is the commit of the jobs below
    github.add_label(7)
    comment = github.add_comment(7, release.text("comment.md"), BOT)
    action(run=costing(40), exit=1)
    assert action(run=costing(6)).outputs["verdict"].startswith("Increase accepted")
    assert github.comments[7] == [comment] and "$6.0000" in comment["body"]


@each_release
def test_a_label_that_is_added_again_accepts_what_a_released_comment_shows(release, action, github, learnt):
    github.add_comment(7, release.text("comment.md"), BOT)
    github.add_label(7)
    action(run=costing(40))
    action(run=costing(400), exit=1)


class TestWhat760a215LeftBehind:
    WORKFLOW = ".github/workflows/review.yml"

    @pytest.fixture
    def job(self, action, github):
        """A job on pull request 7, which changes the model from Sonnet or lengthens CLAUDE.md."""
        add(github.history, series(series="Review/agent", repository=REPOSITORY))

        def tree(model, lines):
            steps = f"[{{uses: anthropics/claude-code-action@v1, with: {{claude_args: --model {model}}}}}]"
            return {self.WORKFLOW: f"name: Review\njobs: {{agent: {{steps: {steps}}}}}", "CLAUDE.md": "abc\n" * lines}

        def invoke(model=SONNET, lines=100, **inputs):
            request = github.open_pull(7, tree(SONNET, 100), tree(model, lines))
            environ = {"GITHUB_WORKFLOW_REF": f"{REPOSITORY}/{self.WORKFLOW}@refs/pull/7/merge"}
            return action(payload={"pull_request": request}, environ=environ, save="false", **inputs)

        return invoke

    def session(self, **change):
        return write_lines(Path("session.jsonl").absolute(), [work(**change)])

    @pytest.mark.parametrize(
        ("commit", "ci_run", "stays"), [("1", 49, True), ("2", 49, True), ("2", 50, True), ("2", 51, False)]
    )
    def test_a_comment_gives_way_only_to_a_later_job(self, action, github, learnt, commit, ci_run, stays):
        """It shows a failure of commit 222..., in the first attempt of CI run 50."""
        comment = github.add_comment(7, AT_760A215.text("comment.md"), BOT)
        request = pull()
        request["head"]["sha"] = commit * 40
        environ = {"GITHUB_RUN_ID": ci_run, "GITHUB_RUN_ATTEMPT": 1}
        action(payload={"pull_request": request}, run=costing(1), environ=environ)
        assert github.comments[7] == [comment] and ("$40.0000" in comment["body"]) == stays

    @pytest.mark.parametrize(("labelled_at", "status"), [("2026-12-25T12:00:01Z", 1), ("2026-12-25T13:00:00Z", 0)])
    def test_a_comment_on_an_error_remembers_when_the_label_was_exceeded(
        self, action, github, learnt, labelled_at, status
    ):
        github.add_comment(7, AT_760A215.text("comment-error.md"), BOT)["updated_at"] = "2026-12-25T14:00:00Z"
        github.add_label(7)
        github.events[7][0]["created_at"] = labelled_at
        action(run=costing(41), exit=status)

    @pytest.mark.parametrize(("name", "mode"), [("comment-setup.md", "check"), ("comment-estimate.md", "estimate")])
    def test_a_comment_on_the_setup_is_updated_and_still_bounds_the_label(self, job, github, name, mode):
        inputs = {"mode": mode} | ({"session": self.session()} if mode == "check" else {})
        github.add_label(7)
        comment = github.add_comment(7, AT_760A215.text(name), BOT)
        job(OPUS, 30_000, exit=1, **inputs)
        assert github.comments[7] == [comment] and comment["body"] != AT_760A215.text(name)
        assert job(OPUS, **inputs).outputs["verdict"].startswith("Increase accepted")

    def alert(self, github, state):
        github.issues.append({"number": 100, "state": state, "user": BOT, "body": AT_760A215.text("alert.md")})
        return github.issues[0]

    def test_an_alert_is_updated_and_closed(self, job, github):
        issue = self.alert(github, "open")
        job(session=self.session(model=OPUS, agent_version="2.3.0"), alerts="issue")
        assert github.issues == [issue] and issue["state"] == "open" and "2.3.0" in issue["body"]
        job(session=self.session(), alerts="issue")
        assert issue["state"] == "closed"

    def test_an_alert_that_someone_closed_stays_closed_until_there_is_more(self, job, github):
        issue = self.alert(github, "closed")
        job(session=self.session(lost=1), alerts="issue")
        assert github.issues == [issue] and issue["state"] == "closed"
        job(session=self.session(lost=1, model=OPUS), alerts="issue")
        assert github.issues == [issue] and issue["state"] == "open"

    def stopped_for(self, reason):
        [line] = (each for each in AT_760A215.lines if each.get("guard_stop", {}).get("reason") == reason)
        return {name: line[name] for name in ("id", "cost_usd", "stopped_by", "guard_stop")}

    @pytest.mark.parametrize(("name", "reason"), [("guard-limit.json", "given"), ("guard-loop.json", "loop")])
    def test_a_guards_record_fails_the_check(self, cli, name, reason):
        Path(".ci-bench/guard").mkdir(parents=True)
        Path(".ci-bench/guard/1-1.json").write_text(AT_760A215.text(name), encoding="utf-8")
        Path("empty.json").touch()
        [judged] = cli("check", "empty.json", "--series", "guarded", "--json", status=1).json["runs"]
        wanted = self.stopped_for(reason)
        assert {field: judged["run"][field] for field in wanted} == wanted

    def test_a_packed_run_is_judged_by_a_later_job(self, action, github):
        action(run=AT_760A215.text("packed-run.txt").strip(), series="guarded", exit=1)
        assert self.stopped_for("loop").items() <= github.stored()[0].items()

    def test_an_import_goes_on_from_its_bookmark(self, past, imported, github):
        past.start = datetime(2026, 12, 5, tzinfo=UTC)
        for cost in range(1, 13):
            past.run({"review": claude_log(cost)})
        done = [line for line in AT_760A215.lines if line["series"] == "Review/review"]
        history = write_lines(Path(".ci-bench/history.jsonl").resolve(), done)
        # The file's name depends on the server and the history, so this is the release's recipe for it.
        choice = (None, None, [], None, 90, "2026-12-01 00:00:00+00:00")
        name = hashlib.sha256(ascii((f"{github.url}/api/v3 {history}", REPOSITORY, choice)).encode()).hexdigest()[:32]
        write_lines(Path.home() / f".cache/ci-bench/import/{name}.json", [json.loads(AT_760A215.text("bookmark.json"))])

        result = imported("--since", "2026-12-01")
        assert (result.json["added"], result.json["added_now"]) == (12, 12 - len(done))
        assert [each.cost_usd for each in result.runs] == list(range(1, 13))
