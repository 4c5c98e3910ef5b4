import json
import os
import re
from dataclasses import dataclass
from datetime import timedelta
from itertools import count
from types import SimpleNamespace

import certifi
import pytest
import time_machine
from hypothesis import settings

from ci_bench.action.__main__ import main as action_main
from ci_bench.cli import run as run_command
from ci_bench.guard.watch import write_record
from ci_bench.history import open_history
from ci_bench.reading.measure import measure

pytest.register_assert_rewrite("tests.support")
from tests.support.data import DAY, ROOT, ordinary, write_lines  # noqa: E402
from tests.support.github import REPOSITORY, WRITE_TOKEN, FakeGitHub, event, pull  # noqa: E402
from tests.support.http import serve  # noqa: E402
from tests.support.past_runs import PastRuns  # noqa: E402
from tests.support.store_contract import add, read  # noqa: E402

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--update-snapshots", action="store_true", help="rewrite tests/snapshots from today's output")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs_git: keeps the real history branch in spite of `history_in_a_file`")


@pytest.fixture(scope="session")
def one_certificate(tmp_path_factory):
    """A trust store that loads at once. Loading the real ones takes longer than most tests."""
    path = tmp_path_factory.mktemp("trust") / "bundle.pem"
    first = re.search(r"(?s)-----BEGIN CERTIFICATE.+?END CERTIFICATE-----\n", certifi.contents())
    path.write_text(first[0], encoding="ascii")
    return path


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch, one_certificate):
    """No test sees the developer's folder, home, git settings, certificates, proxy or tokens."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(one_certificate))
    for name in list(os.environ):
        if re.match(r"(?i)GITHUB_|GH_|GIT_|CI_BENCH_|DASHBOARD_|RUNNER_|FORCE_COLOR|\w+_proxy", name):
            monkeypatch.delenv(name)
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


@dataclass
class Output:
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def cli(capsys):
    """Runs a command, and checks its exit status."""

    def invoke(*arguments, status=0):
        capsys.readouterr()
        actual, printed = run_command(list(map(str, arguments))), Output(*capsys.readouterr())
        assert status in (actual, None) and "a bug in" not in printed.err, printed
        return printed

    return invoke


@pytest.fixture
def snapshot(request, monkeypatch):
    """Compares a text with a file in tests/snapshots. The clock stands just after the examples' last run."""

    def compare(name, text):
        path = ROOT / "tests/snapshots" / name
        text = "".join(f"{line.rstrip()}\n" for line in text.splitlines())
        if request.config.getoption("--update-snapshots"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8", newline="\n")
        assert text == path.read_text(encoding="utf-8"), "if that is intended, run the tests with --update-snapshots"

    monkeypatch.setenv("COLUMNS", "120")
    with time_machine.travel(DAY + timedelta(hours=6), tick=False):
        yield compare


@pytest.fixture
def github(tmp_path):
    fake = FakeGitHub(tmp_path / "github")
    with serve(fake) as fake.url:
        yield fake


@pytest.fixture
def action(github, tmp_path, capsys):
    """Runs the Action's entry point as a job on pull request 7, unless told otherwise.

    Each call is a job of its own, unless `within` is one from `action.start_job()`.
    """
    jobs = count(1)
    (tmp_path / "workspace").mkdir()

    def start_job():
        job = SimpleNamespace(id=next(jobs))
        job.temp = tmp_path / f"job-{job.id}"
        job.event = job.temp / "_github_workflow/event.json"
        job.event.parent.mkdir(parents=True)
        job.event.touch()
        return job

    def invoke(name="pull_request", payload=None, *, exit=0, environ=None, within=None, **inputs):
        job = within or start_job()
        folder = job.temp
        # As the runner does for each step.
        job.event.write_text(json.dumps(event(**payload or {"pull_request": pull()})), encoding="utf-8")
        for file in ("summary", "output"):
            (folder / file).write_bytes(b"")
        variables = {
            "GITHUB_API_URL": f"{github.url}/api/v3",
            "GITHUB_SERVER_URL": github.url,
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_EVENT_NAME": name,
            "GITHUB_REF": "refs/heads/main",
            "GITHUB_SHA": "c" * 40,
            "GITHUB_RUN_ID": str(job.id),
            "GITHUB_WORKFLOW": "Review",
            "GITHUB_JOB": "agent",
            "GITHUB_WORKSPACE": tmp_path / "workspace",
            "GITHUB_EVENT_PATH": job.event,
            "GITHUB_OUTPUT": folder / "output",
            "GITHUB_STEP_SUMMARY": folder / "summary",
            "RUNNER_TEMP": folder,
            "CI_BENCH_JOB_TOKEN": WRITE_TOKEN,
            **{f"CI_BENCH_{key.upper()}": value for key, value in {"github_token": WRITE_TOKEN, **inputs}.items()},
            **(environ or {}),
        }
        capsys.readouterr()
        status = action_main({**os.environ, **{key: str(value) for key, value in variables.items()}})
        log = capsys.readouterr().out
        assert exit in (status, None) and "a bug in" not in log, log
        written = re.findall(r"(?ms)^([\w-]+)<<(\w+)\n(.*?)\n\2$", (folder / "output").read_text(encoding="utf-8"))
        outputs = {key: value for key, _, value in written}
        summary = (folder / "summary").read_text(encoding="utf-8")
        return SimpleNamespace(exit=status, outputs=outputs, log=log, summary=summary)

    invoke.start_job = start_job
    return invoke


@pytest.fixture
def guard(action, monkeypatch):
    """Runs `mode: guard`, and gives the `plan` that its watcher would get. Only system tests may start one."""

    def invoke(*arguments, **inputs):
        plans = []

        def start_watcher(plan, record_path, environ):
            plans.append(plan)
            write_record(record_path, plan.unwatched_record())
            return True

        monkeypatch.setattr("ci_bench.action.step.start_watcher", start_watcher)
        done = action(*arguments, mode="guard", **inputs)
        done.plan = plans[0] if plans else None
        return done

    monkeypatch.setattr("ci_bench.guard.prepare.can_signal", lambda: True)
    return invoke


@pytest.fixture
def past(github, monkeypatch):
    """The stand-in keeps past CI runs, of a workflow `Review` whose job `review` runs an agent."""
    runs = PastRuns(github)
    runs.point_at(monkeypatch)
    runs.workflow("name: Review\njobs: {review: {steps: [uses: anthropics/claude-code-action@v1]}}")
    return runs


@pytest.fixture
def imported(past, cli):
    """Runs `import --json`, and gives all `runs` that the history then has."""

    def invoke(*options, status=0):
        done = cli("import", "--json", *options, status=status)
        done.runs = read(".ci-bench/history.jsonl")
        return done

    return invoke


@pytest.fixture
def history_in_a_file(tmp_path, monkeypatch, request):
    """A file takes the place of the history branch, which saves some thirty git processes in each job.

    A test that is marked `needs_git` keeps the branch.
    """
    if "github" not in request.fixturenames or request.node.get_closest_marker("needs_git"):
        return
    github = request.getfixturevalue("github")
    github.history = str(tmp_path / "history-branch.jsonl")

    def open_the_file(location, environ, token):
        if not location.startswith(f"git+{github.url}"):
            return open_history(location, environ, token)
        history = open_history(github.history, environ)
        history.name = location
        return history

    monkeypatch.setattr("ci_bench.action.step.open_history", open_the_file)


@pytest.fixture
def learnt(github):
    """The default series has a baseline of about $1 a run."""
    add(github.history, ordinary(series="Review/agent", repository=REPOSITORY))


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)


@pytest.fixture
def measured(tmp_path):
    def one_run(*records, **options):
        [run] = measure(write_lines(tmp_path / "S.jsonl", records), **options)
        return run

    return one_run
