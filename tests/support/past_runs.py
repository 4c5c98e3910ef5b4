"""Adds GitHub Actions' routes to the stand-in for GitHub: past CI runs, their jobs, logs and artifacts."""

import io
import time
import zipfile
from datetime import UTC, datetime, timedelta
from itertools import count
from urllib.parse import urlencode

import yaml

from tests.support.github import REPOSITORY, WRITE_TOKEN, pull
from tests.support.job_logs import stamped

FILE = ".github/workflows/review.yml"
SIGNATURE = "sig=s1gnature"
_ROOT = f"/api/v3/repos/{REPOSITORY}"
_NOT_FOUND = 404, {"message": "Not Found"}


def iso(date):
    return f"{date:%FT%TZ}"


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


class PastRuns:
    def __init__(self, github, limit=100_000):
        self.github, github.interfere = github, self._answer
        self.storage = github.url  # where downloads are redirected to
        self.limit = self.remaining = limit
        self.resets_at = int(time.time()) + 1800
        self.workflows, self.runs, self.tags = {}, [], set()
        self.jobs, self.artifacts = {}, {}  # by CI run
        self.blobs = {}  # by the id of a job or an artifact
        self.downloads = []  # the requests to the storage
        self.faults = {}  # a part of a path, and the answer that it gets instead
        self.start = datetime.now(UTC).replace(microsecond=0) - timedelta(days=20)
        self._ids, self._texts = count(1000), {}

    def point_at(self, monkeypatch):
        monkeypatch.setenv("GITHUB_API_URL", f"{self.github.url}/api/v3")
        monkeypatch.setenv("GITHUB_REPOSITORY", REPOSITORY)
        monkeypatch.setenv("GITHUB_TOKEN", WRITE_TOKEN)

    def new_hour(self):
        self.remaining = self.limit

    def workflow(self, text, path=FILE):
        """The file as it is on the default branch, and in every CI run from now on."""
        id = self.workflows[path]["id"] if path in self.workflows else next(self._ids)
        self.workflows[path] = {"id": id, "name": yaml.safe_load(text).get("name", path), "path": path}
        self._texts[path] = self.github.files["main", path] = text

    def run(self, logs, *, path=FILE, pull_request=None, artifacts=None, at=None, **more):
        """`logs` has each job's lines by its name. A log or an artifact that is None has expired."""
        id, at = next(self._ids), at or self.start + timedelta(hours=len(self.runs))
        run = {
            **{"id": id, "created_at": iso(at), "workflow_id": self.workflows[path]["id"], "path": path},
            **{"name": "A run-name", "display_title": "A run-name", "status": "completed", "conclusion": "success"},
            **{"event": "push", "head_branch": "main", "head_sha": f"{id:040x}", "run_attempt": 0},
            "html_url": f"{self.github.url}/{REPOSITORY}/actions/runs/{id}",
            "repository": {"id": 1, "full_name": REPOSITORY},
            "head_repository": {"id": 1, "full_name": REPOSITORY},
            "pull_requests": [],
        }
        if pull_request:
            self.github.pulls[pull_request] = pull(pull_request, created_at=iso(self.start))
            run |= {"event": "pull_request", "head_branch": f"change-{pull_request}"}
        run |= more
        self.runs.append(run)
        self.github.files |= {(run["head_sha"], each): text for each, text in self._texts.items()}
        self.jobs[id], self.artifacts[id] = [], []
        self.attempt(run, logs, artifacts)
        return run

    def attempt(self, run, logs, artifacts=None):
        """Each attempt takes ten minutes, in which its jobs run side by side."""
        began = datetime.fromisoformat(run["created_at"]) + timedelta(minutes=10 * run["run_attempt"])
        run["run_attempt"] += 1
        for name, lines in logs.items():
            job = {"id": next(self._ids), "name": name, "run_attempt": run["run_attempt"], "conclusion": "success"}
            job |= {"started_at": iso(began), "completed_at": iso(began + timedelta(minutes=9))}
            self.jobs[run["id"]].append(job)
            if lines is not None:
                self.blobs[job["id"]] = stamped(lines, began + timedelta(minutes=1))
        for name, files in (artifacts or {}).items():
            artifact = {"id": next(self._ids), "name": name, "expired": files is None}
            self.artifacts[run["id"]].append(artifact | {"created_at": iso(began + timedelta(minutes=8))})
            if files is not None:
                self.blobs[artifact["id"]] = files if isinstance(files, bytes) else zipped(files)

    def serve_storage(self, request):
        self.downloads.append(request)
        return self._fault_at(request.path) or (200, self.blobs[int(request.path.removeprefix("/storage/"))])

    def _fault_at(self, path):
        return next((answer for part, answer in self.faults.items() if part in path), None)

    def _answer(self, request):
        if request.path.startswith("/storage/"):
            return self.serve_storage(request)
        if not request.path.startswith("/api/v3/"):
            return None
        self.remaining -= 1
        limits = {"limit": self.limit, "remaining": self.remaining, "reset": self.resets_at}
        status, body, *headers = self._fault_at(request.path) or self._checked(request) or self.github.answer(request)
        return status, body, {f"x-ratelimit-{name}": value for name, value in limits.items()} | dict(*headers)

    def _checked(self, request):
        answer = request.path.startswith(_ROOT) and self._route(request)
        if not (answer and self.github.description) or answer[0] == 404:  # which GitHub's description seldom lists
            return answer
        request.path = request.path.removeprefix("/api/v3")
        return answer[0], self.github.description.check(request, *answer[:2]), *answer[2:]

    def _route(self, request):
        match request.path.removeprefix(_ROOT).split("/")[1:]:
            case []:
                return 200, {"id": 1, "full_name": REPOSITORY, "default_branch": "main"}
            case ["actions", "workflows"]:
                return self._page(request, "workflows", list(self.workflows.values()))
            case ["actions", "runs"]:
                return self._runs(request, self.runs)
            case ["actions", "workflows", file, "runs"] if f".github/workflows/{file}" in self.workflows:
                return self._runs(request, [run for run in self.runs if run["path"].endswith(f"/{file}")])
            case ["actions", "runs", id, "jobs"]:
                jobs = self.jobs[int(id)]
                latest = [job for job in jobs if job["run_attempt"] == jobs[-1]["run_attempt"]]
                return self._page(request, "jobs", jobs if request.query.get("filter") == "all" else latest)
            case ["actions", "runs", id, "artifacts"]:
                return self._page(request, "artifacts", self.artifacts[int(id)])
            case ["actions", "jobs", id, "logs"] | ["actions", "artifacts", id, "zip"]:
                if int(id) not in self.blobs:
                    return 410, {"message": "Gone"}
                return 302, b"", {"Location": f"{self.storage}/storage/{id}?{SIGNATURE}"}
            case ["git", "ref", "tags", name]:
                tag = {"ref": f"refs/tags/{name}", "object": {"sha": "a" * 40}}
                return (200, tag) if name in self.tags else _NOT_FOUND
            case ["actions", *_]:
                return _NOT_FOUND
        return None

    def _runs(self, request, runs):
        first, last = request.query["created"].split("..")
        within = sorted((run for run in runs if first <= run["created_at"] <= last), key=lambda run: run["created_at"])
        status, body, headers = self._page(request, "workflow_runs", within[::-1][:1000])
        return status, body | {"total_count": len(within)}, headers

    def _page(self, request, key, items):
        size, page = min(100, int(request.query.get("per_page", 30))), int(request.query.get("page", 1))
        following = f'<{self.github.url}{request.path}?{urlencode(request.query | {"page": page + 1})}>; rel="next"'
        body = {"total_count": len(items), key: items[(page - 1) * size : page * size]}
        return 200, body, {"Link": following} if len(items) > page * size else {}
