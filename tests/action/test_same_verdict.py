"""The same scenarios through the command line and through the Action, each with a history of its own."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from junitparser import JUnitXml
from msgspec import structs

from ci_bench.core.text import clean_name
from ci_bench.history.run_lines import encode
from ci_bench.reading.measure import measure
from tests.released import LONG_SERIES
from tests.support.data import HISTORY, LOOPING, NORMAL, ordinary, read_lines, run, write_lines
from tests.support.github import REPOSITORY, commit_trees
from tests.support.store_contract import add
from tests.support.work import OPUS, series, work

SERIES = "Review/agent"


class Doors:
    """Each job goes through both doors. They must agree on the report, the JUnit file and what they store."""

    def __init__(self, cli, action, github):
        self.cli, self.action, self.github = cli, action, github
        self.histories = {door: str(Path(f"{door}.jsonl").absolute()) for door in ("cli", "action")}
        self.jobs = 0
        self.is_labelled = False
        self.is_one_ci_run = False  # every job is another attempt of the same CI run
        self.change({}, {})

    def change(self, before, after):
        """What pull request 7 changes, in a real repository and on GitHub."""
        self.commits, self.pull = "..".join(commit_trees(before, after)), self.github.open_pull(7, before, after)

    def learn(self, runs=None):
        runs = runs or ordinary(series=SERIES, repository=REPOSITORY, started_at=datetime.now(UTC))
        for history in self.histories.values():
            add(history, runs)

    def write(self, name, text):
        """Into the command line's working directory, and into the Action's workspace."""
        for folder in (Path(), Path("workspace")):
            (folder / name).write_text(text, encoding="utf-8")

    def add_label(self):
        self.github.add_label(7)
        self.is_labelled = True

    def check(self, session, *, status=0, series=SERIES, branch=None, suite=False):
        """On pull request 7, or else on a push to `branch`, the default one. Returns the report."""
        self.jobs += 1
        self.ci_run = 1 if self.is_one_ci_run else self.jobs
        if isinstance(session, list):
            session = write_lines(Path(f"job-{self.jobs}.jsonl").absolute(), session)
        ours = self._through_the_command_line(session, status, series, branch, suite)
        theirs = self._through_the_action(session, status, series, branch, suite)
        assert self._stored("cli") == self._stored("action")
        assert self._cases("cli") == self._cases("action")
        if status == 2:
            return None
        for report in (ours, theirs):
            for each in report["runs"]:
                assert each["run"].pop("recorded_at")
        assert [ours[key] for key in ("status", "verdict", "runs", "suite")] == [
            theirs[key] for key in ("status", "verdict", "runs", "suite")
        ]
        return ours | {"notes": [" ".join(report["notes"]) for report in (ours, theirs)]}

    def _through_the_command_line(self, session, status, series, branch, suite):
        options = ["--series", series, "--repository", REPOSITORY, "--default-branch", branch or "main"]
        options += ["--run-url", f"{self.github.url}/{REPOSITORY}/actions/runs/{self.ci_run}"]
        if branch:
            options += ["--branch", branch, "--commit", "c" * 40]
        else:
            options += ["--pull-request", 7, "--branch", "change-7", "--commit", self.pull["head"]["sha"]]
            options += ["--diff", self.commits]
        options += ["--accept"] * self.is_labelled + ["--suite"] * suite
        options += ["--baseline", self.histories["cli"], "--save", "--junit", "cli.xml", "--json"]
        printed = self.cli("check", session, *options, status=status)
        return printed.out and printed.json

    def _through_the_action(self, session, status, series, branch, suite):
        event = ("pull_request", {"pull_request": self.pull})
        if branch:
            event = ("push", {"repository": {"default_branch": branch}})
        inputs = {"session": session, "series": series, "suite": suite, "junit": "action.xml"}
        environ = {"GITHUB_REF": f"refs/heads/{branch}", "GITHUB_RUN_ID": self.ci_run}
        job = self.action(*event, **inputs, baseline=self.histories["action"], environ=environ, exit=status)
        return status != 2 and json.loads(Path(job.outputs["report-path"]).read_bytes())

    def _stored(self, door):
        path = Path(self.histories[door])
        return [line | {"recorded_at": None} for line in read_lines(path)] if path.exists() else []

    def _cases(self, door):
        cases = (case for suite in JUnitXml.fromfile(f"{door}.xml") for case in suite)
        return [(case.classname, case.name, [type(result).__name__ for result in case.result]) for case in cases]


@pytest.fixture
def doors(cli, action, github):
    return Doors(cli, action, github)


def costing(cost, **more):
    return [run(cost, f"cost-{cost}", **more)]


def test_learning_then_a_normal_run_then_a_loop(doors):
    assert doors.check(NORMAL)["status"] == "learning"
    for history in doors.histories.values():
        write_lines(Path(history), [line | {"series": SERIES} for line in read_lines(HISTORY)])
    assert doors.check(NORMAL)["verdict"] == "Normal session"
    assert doors.check(LOOPING, status=1)["runs"][0]["explanation"]["findings"][0]["kind"] == "repeat"


@pytest.mark.parametrize("field", ["started_at", "recorded_at"])
def test_a_date_in_the_future_does_not_age_the_baseline_out(doors, field):
    doors.learn()
    assert doors.check([{"id": "a", "cost_usd": 90, field: "2062-01-01"}], status=1)["verdict"].startswith("Outlier")
    assert "2062" not in read_lines(Path(doors.histories["cli"]))[-1].get(field, "")


def test_a_run_cannot_place_or_accept_itself(doors):
    doors.learn()
    claims = {"series": "fresh", "repository": "o/x", "pull_request": 1, "on_default_branch": True}
    doors.check(costing(9, **claims, status="pass", accepted=True, over_limit=False), status=1)
    stored = read_lines(Path(doors.histories["cli"]))[-1]
    assert (stored["series"], stored["pull_request"], stored["on_default_branch"]) == (SERIES, 7, False)
    assert (stored["status"], stored["over_limit"], stored.get("accepted")) == ("fail", True, None)


def test_a_session_that_is_still_running_is_not_saved(doors):
    doors.learn()
    doors.check(costing(1, notes=["running"]))
    assert len(read_lines(Path(doors.histories["action"]))) == 30


@pytest.mark.parametrize("is_one_ci_run", [False, True])
def test_accepting_covers_what_failed_and_no_more(doors, is_one_ci_run):
    doors.is_one_ci_run = is_one_ci_run
    doors.learn()
    doors.check(costing(4), status=1)
    doors.add_label()
    for _ in range(2):  # running the job again does not help
        assert all("not this one" in notes for notes in doors.check(costing(40), status=1)["notes"])
    assert doors.check(costing(4))["verdict"].startswith("Increase accepted")
    doors.check(costing(6))
    doors.check(costing(9), status=1)  # nor do small steps


def test_accepting_remembers_a_failure_from_before_the_baseline(doors):
    doors.learn()
    doors.check(costing(4), status=1)
    doors.learn(ordinary(300, seed=2, series=SERIES, repository=REPOSITORY, started_at=datetime.now(UTC)))
    doors.add_label()
    doors.check(costing(400), status=1)
    doors.check(costing(5))


def test_a_default_branch_that_was_renamed_from_master_keeps_its_imported_runs(doors):
    doors.write("thresholds.yaml", "baseline: {include: default-branch}")
    doors.learn(ordinary(series=SERIES, branch="master"))
    doors.check(costing(90), branch="main", status=1)


def test_accepting_before_any_failure_covers_the_first_and_never_a_cap(doors):
    doors.learn()
    doors.add_label()
    assert doors.check(costing(4))["verdict"].startswith("Increase accepted")
    doors.check(costing(40), status=1)
    doors.write("thresholds.yaml", "metrics: {cost_usd: {max: 3}}")
    assert doors.check(costing(4), status=1)["verdict"].startswith("Over the cap")


def test_a_suite_rises_and_is_accepted(doors):
    doors.learn()
    risen = ordinary(6, 1.6, seed=2, task="a")
    assert doors.check(risen, suite=True, status=1)["verdict"].startswith("Suite rose")
    doors.add_label()
    assert doors.check(risen, suite=True)["verdict"].startswith("Suite rise accepted")


def test_a_default_branch_of_another_name(doors):
    doors.write("thresholds.yaml", "baseline: {include: default-branch, min_runs: 3}")
    doors.learn(ordinary(2, series=SERIES, branch="develop") + ordinary(5, 9, seed=2, series=SERIES, branch="main"))
    assert doors.check(costing(1), branch="develop")["verdict"] == "Learning — 2 of 3 runs"
    assert doors.check(costing(9), branch="develop", status=1)["runs"][0]["baseline"]["n"] == 3


@pytest.mark.parametrize("branch", [None, "main"])
def test_a_cap_in_thresholds_yml_applies_unless_both_names_exist(doors, branch):
    doors.write("thresholds.yml", "metrics: {cost_usd: {max: 0.01}}")
    assert doors.check(NORMAL, branch=branch, status=1)["verdict"].startswith("Over the cap")
    doors.write("thresholds.yaml", "strict: false")
    doors.check(NORMAL, branch=branch, status=2)


@pytest.mark.parametrize("fault", ["no session", "wrong thresholds", "not a history"])
def test_what_cannot_be_judged_replaces_the_last_junit_file(doors, fault):
    doors.check(NORMAL)
    if fault == "wrong thresholds":
        doors.write("thresholds.yaml", "metrcs: {}")
    if fault == "not a history":
        for history in doors.histories.values():
            write_lines(Path(history), [{"hello": 1}])
    doors.check("missing.json" if fault == "no session" else NORMAL, status=2)
    assert JUnitXml.fromfile("cli.xml").errors == 1


@pytest.mark.parametrize("series", [LONG_SERIES, LONG_SERIES * 2], ids=len)
@pytest.mark.parametrize("importer", ["this version", "the release"])
def test_an_import_under_a_long_name_is_found(doors, cli, series, importer):
    past = write_lines(Path("past.jsonl"), ordinary(60, started_at=datetime.now(UTC) - timedelta(days=1)))
    for history in doors.histories.values():
        if importer == "this version":
            cli("record", past, "--series", series, "--baseline", history)
        else:  # release 1.0.0 stored up to 300 characters of the name
            add(str(history), [structs.replace(each, series=clean_name(series)) for each in measure(past)])
    doors.write("thresholds.yaml", json.dumps({"series": {series: {"metrics": {"cost_usd": {"max": 5}}}}}))
    [judged] = doors.check(costing(9), series=series, status=1)["runs"]
    assert (judged["baseline"]["n"], judged["metrics"]["cost_usd"]["reason"]) == (60, "cap")

    history = ("--baseline", doors.histories["cli"], "--json")
    assert cli("record", past, "--series", series, *history).json["added"] == 0
    assert cli("backtest", "--series", series, *history).json["series"][0]["methods"]["log"]["runs"] == 61


def test_the_output_run_reproduces_the_verdict_offline(doors, action, cli):
    doors.learn(ordinary(series=SERIES, repository=REPOSITORY) + ordinary(30, 9, seed=2, series="other"))
    job = action(run=encode(run(9)), baseline=doors.histories["action"], exit=1)
    Path("run.jsonl").write_text(job.outputs["run"], encoding="utf-8")
    offline = cli("check", "run.jsonl", "--baseline", doors.histories["action"], "--json", status=1).json
    assert offline == json.loads(Path(job.outputs["report-path"]).read_bytes())


def test_a_change_to_the_setup_fails_and_is_accepted(doors):
    doors.learn(series(series=SERIES, repository=REPOSITORY))
    doors.change({"CLAUDE.md": "@a.md"}, {"CLAUDE.md": "@a.md", "a.md": "abc\n" * 40_000})
    [judged] = doors.check([work("first", model=OPUS)], status=1)["runs"]
    assert [(each["kind"], each["status"]) for each in judged["setup"]] == [("diff", "fail"), ("price", "fail")]
    doors.add_label()
    assert doors.check([work("second", model=OPUS)])["verdict"].startswith("Increase accepted")
