"""A stand-in for a GitHub Enterprise server: the REST routes that ci-bench uses, and real git over HTTP."""

import base64
import json
import os
import re
import subprocess
from datetime import timedelta
from email.parser import BytesHeaderParser
from pathlib import Path
from urllib.parse import urlencode

from tests.support.data import DAY, read_lines

REPOSITORY = "acme/shop"
WRITE_TOKEN, READ_TOKEN = "ghs_write_s3cret", "ghs_read_s3cret"
POLICY_TOKEN = "ghs_policy_s3cret"
BOT = {"login": "github-actions[bot]", "type": "Bot"}
BASE_SHA = "b" * 40
# Partial fetches work as on GitHub. The other settings only save time.
SERVER_SETTINGS = "[uploadpack]\nallowFilter = true\n[receive]\nautogc = false\n[core]\nbare = true\nfsync = none\n"


def git(*arguments):
    return subprocess.run(["git", *map(str, arguments)], check=True, capture_output=True, encoding="utf-8").stdout


def commit_all(folder):
    git("init", "--quiet", folder)
    git("-C", folder, "add", ".")
    git("-C", folder, "-c", "user.name=ci", "-c", "user.email=ci@example.com", "commit", "--quiet", "-m", "Start")


def commit_trees(*trees, onto=None):
    """Commits each tree, given as texts by path, in the working directory's repository. Returns the commits.

    A text such as `-> AGENTS.md` makes a link.
    """
    git("init", "--quiet")
    script = f"reset refs/heads/made\nfrom {onto}\n" if onto else "reset refs/heads/made\n"
    for tree in trees:
        script += "commit refs/heads/made\ncommitter ci <ci@example.com> 1 +0000\ndata 0\ndeleteall\n"
        for path, text in tree.items():
            mode, content = ("120000", text[3:]) if text.startswith("-> ") else ("100644", text)
            script += f"M {mode} inline {path}\ndata {len(content.encode())}\n{content}\n"
    subprocess.run(["git", "fast-import", "--quiet", "--force"], input=script.encode(), check=True)
    commits = git("rev-list", "--reverse", "made").split()
    return commits[-len(trees) :]


def pull(number=7, head=REPOSITORY, **more):
    return {
        "number": number,
        "state": "open",
        "head": {"sha": "a" * 40, "ref": f"change-{number}", "repo": {"full_name": head}},
        "base": {"sha": BASE_SHA, "ref": "main", "repo": {"full_name": REPOSITORY}},
        **more,
    }


def closed_pull(number, *, is_merged):
    return pull(number, state="closed", merged_at="2026-12-25T12:00:00Z" if is_merged else None)


def event(**parts):
    return {"repository": {"full_name": REPOSITORY, "default_branch": "main"}, **parts}


def _make_bare_repository(path):
    """As `git init --bare`, without starting a process."""
    for folder in ("hooks", "objects/info", "objects/pack", "refs/heads"):
        (path / folder).mkdir(parents=True)
    (path / "HEAD").write_text("ref: refs/heads/master\n", encoding="utf-8")
    (path / "config").write_text(SERVER_SETTINGS, encoding="utf-8")


def _as_content(text):
    return {"type": "file", "encoding": "base64", "content": base64.encodebytes(text.encode()).decode()}


class FakeGitHub:
    def __init__(self, folder):
        self.folder, self.remote = folder, folder / f"{REPOSITORY}.git"
        self.history = f"git+{self.remote.as_uri()}"
        _make_bare_repository(self.remote)
        self.url = ""
        self.comments, self.labels, self.events, self.pulls, self.files = {}, {}, {}, {}, {}
        self.changed = {}  # a pull request's paths, by its number
        self.merge_bases = {}  # by head; it is the base unless given here
        self.issues, self.elsewhere = [], {}
        self.author = BOT
        self.faults = {}  # a pattern of "METHOD path", and the answer that it gets instead
        self.interfere = None  # gets each request first, and may answer it
        self.requests = []
        self.description = None  # an OpenAPI description to hold every exchange against
        self._clock, self._capabilities = 0, {}

    def stored(self, branch="ci-bench-data"):
        if not self.history.startswith("git+"):  # see the fixture `history_in_a_file`
            return read_lines(Path(self.history)) if Path(self.history).exists() else []
        if not git("-C", self.remote, "branch", "--list", branch):
            return []
        every_line = git("-C", self.remote, "grep", "-h", "", branch, "--", "*.jsonl")
        return list(map(json.loads, every_line.splitlines()))

    def now(self):
        self._clock += 1
        return f"{DAY + timedelta(seconds=self._clock):%Y-%m-%dT%H:%M:%SZ}"

    def add_comment(self, number, body, user):
        comment = {"id": 1000 + self._clock, "body": body, "user": user, "updated_at": self.now()}
        self.comments.setdefault(number, []).append(comment)
        return comment

    def add_label(self, number, name="ci-bench-accept"):
        self.labels[number] = [{"name": name}]
        self.events.setdefault(number, []).append(
            {"event": "labeled", "label": {"name": name}, "created_at": self.now()}
        )

    def open_pull(self, number, before, after, **more):
        """Both arguments are whole trees, as texts by path."""
        base, head = f"{number:x}".rjust(40, "b"), f"{number:x}".rjust(40, "a")
        self.files = {key: text for key, text in self.files.items() if key[0] not in (base, head)}
        self.files |= {(base, path): text for path, text in before.items()}
        self.files |= {(head, path): text for path, text in after.items()}
        self.changed[number] = [path for path in before | after if before.get(path) != after.get(path)]
        request = self.pulls[number] = pull(number, **more)
        request["base"]["sha"], request["head"]["sha"] = base, head
        return request

    def __call__(self, request):
        self.requests.append(request)
        answer = self.interfere and self.interfere(request)
        return answer or self.answer(request)

    def answer(self, request):
        for pattern, answer in self.faults.items():
            if re.search(pattern, f"{request.method} {request.path}"):
                return answer
        if not request.path.startswith("/api/v3/"):
            return self._git(request)
        request.path = request.path.removeprefix("/api/v3")
        status, body, *headers = self._api(request)
        if self.description and status != 204:
            body = self.description.check(request, status, body)
        return status, body, *headers

    def _api(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        refused = 403, {"message": "Resource not accessible by integration"}
        if request.method != "GET" and token == READ_TOKEN:
            return refused
        if request.path == "/user":
            return (200, self.author) if self.author["type"] == "User" else refused
        if request.path in self.elsewhere:
            return self._file_elsewhere(request, token)
        match request.method, *request.path.removeprefix(f"/repos/{REPOSITORY}/").split("/"):
            case "GET", "issues", number, ("comments" | "labels" | "events") as kind:
                return self._page(request, getattr(self, kind).get(int(number), []))
            case "POST", "issues", number, "comments":
                return 201, self.add_comment(int(number), json.loads(request.body)["body"], self.author)
            case "PATCH", "issues", "comments", wanted:
                [comment] = (each for held in self.comments.values() for each in held if each["id"] == int(wanted))
                comment.update(body=json.loads(request.body)["body"], updated_at=self.now())
                return 200, comment
            case "DELETE", "issues", "comments", wanted:
                for held in self.comments.values():
                    held[:] = [each for each in held if each["id"] != int(wanted)]
                return 204, b""
            case "GET", "contents", *path if content := self.files.get((request.query["ref"], "/".join(path))):
                return 200, _as_content(content)
            case "GET", "contents", ".github", "workflows":
                paths = [path for ref, path in self.files if ref == request.query["ref"]]
                return 200, [{"path": path} for path in paths if path.startswith(".github/workflows/")]
            case "GET", "pulls", number, "files":
                size = {name: self.pulls.get(int(number), {}).get(name, 1) for name in ("additions", "deletions")}
                files = [{"filename": path, **size} for path in self.changed.get(int(number), [])]
                return self._page(request, files)
            case "GET", "compare", commits:
                base, head = commits.split("...")
                return 200, {"merge_base_commit": {"sha": self.merge_bases.get(head, base)}}
            case "GET", "issues":
                wanted = [each for each in self.issues if each["state"] == request.query["state"]]
                return self._page(request, wanted[::-1])
            case "POST", "issues":
                number = 100 + len(self.issues)
                self.issues.append({"number": number, "state": "open", "user": self.author, **json.loads(request.body)})
                return 201, self.issues[-1]
            case "PATCH", "issues", number:
                self.issues[int(number) - 100].update(json.loads(request.body))
                return 200, self.issues[int(number) - 100]
            case "GET", "pulls", number if int(number) in self.pulls:
                return 200, self.pulls[int(number)]
            case "GET", "pulls" if request.query.get("state") == "closed":
                closed = [each for _, each in sorted(self.pulls.items()) if each["state"] == "closed"]
                return self._page(request, closed if request.query.get("direction") == "asc" else closed[::-1])
            case "GET", "pulls" if not request.query.get("head", "").partition(":")[0]:  # then it does not filter
                return 200, list(self.pulls.values())
            case "GET", "pulls":
                owner, _, branch = request.query["head"].partition(":")
                heads = ((each, each["head"]) for each in self.pulls.values())
                return 200, [
                    each
                    for each, head in heads
                    if head["ref"] == branch and head["repo"]["full_name"].startswith(f"{owner}/")
                ]
            case "GET", "commits", sha, "pulls":
                return 200, [each for each in self.pulls.values() if each["head"]["sha"] == sha]
        return 404, {"message": "Not Found"}

    def add_policy(self, address, text):
        """A file of a private repository, as OWNER/REPO/PATH@REF. Only POLICY_TOKEN can read it."""
        owner, name, path, ref = re.fullmatch(r"([^/]+)/([^/]+)/(.+)@(.+)", address).groups()
        self.elsewhere.setdefault(f"/repos/{owner}/{name}/contents/{path}", {})[ref] = text

    def _file_elsewhere(self, request, token):
        text = self.elsewhere[request.path].get(request.query["ref"])
        return (200, _as_content(text)) if text and token == POLICY_TOKEN else (404, {"message": "Not Found"})

    def _page(self, request, items):
        size, page = min(100, int(request.query.get("per_page", 30))), int(request.query.get("page", 1))
        query = urlencode({**request.query, "per_page": size, "page": page + 1})
        following = f'<{self.url}/api/v3{request.path}?{query}>; rel="next"'
        return 200, items[(page - 1) * size : page * size], {"Link": following} if len(items) > page * size else {}

    def _git(self, request):
        logins = [
            base64.b64decode(header.split()[1]).decode() for header in request.headers.get_all("Authorization", [])
        ]
        if logins not in ([f"x-access-token:{WRITE_TOKEN}"], [f"x-access-token:{READ_TOKEN}"]):
            return 401, b"", {"WWW-Authenticate": 'Basic realm="GitHub"'}
        if "receive-pack" in request.path + request.raw_query and READ_TOKEN in logins[0]:
            return 403, b"Write access to repository not granted.", {"Content-Type": "text/plain"}
        if request.query.get("service") != "git-upload-pack" or request.headers.get("Git-Protocol") != "version=2":
            return self._run_http_backend(request)
        if request.path not in self._capabilities:  # in protocol 2, this first answer of a fetch names no refs
            self._capabilities[request.path] = self._run_http_backend(request)
        return self._capabilities[request.path]

    def _run_http_backend(self, request):
        variables = {
            "GIT_PROJECT_ROOT": str(self.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "ci",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": request.raw_query,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
        }
        done = subprocess.run(
            ["git", "http-backend"], input=request.body, capture_output=True, env=os.environ | variables
        )
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(BytesHeaderParser().parsebytes(head))
        headers.pop("Content-Length", None)
        return int(headers.pop("Status", "200")[:3]), body, headers
