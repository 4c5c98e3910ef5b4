"""Reads an agent's setup from a repository: which paths count as setup, its settings, and its instruction files."""

import json
import posixpath
import re
from collections import deque
from collections.abc import Iterable
from itertools import chain
from typing import Any

from msgspec import Struct, field

from ci_bench.agents import AGENTS
from ci_bench.agents.agent import SetupFiles
from ci_bench.core import size_limits
from ci_bench.core.change import Change, FileAt, UnreadableFile, text_at
from ci_bench.core.parse import lookup

BYTES_PER_TOKEN = 4

WORKFLOW_GLOBS = (".github/workflows/*.yml", ".github/workflows/*.yaml", ".gitlab-ci.yml")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

_FENCE = re.compile(r"\s*(```|~~~)")
_CODE_SPAN = re.compile(r"`[^`\n]*`")
_IMPORT = re.compile(r"(?<![^\s*_\[|])@((?:\\ |[^\s\\])+)")
_PUNCTUATION = ".,:;?!)]*_|"
_IGNORED_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".pdf", ".mdx", ".mdc", ".markdown")
_PATH_SCOPE = re.compile(r"""(?m)^paths *:(?! *(\[ *\]|["']\*\*["']) *$)""")


class AgentSettings(Struct):
    model: str | None = None
    is_variable: bool = False  # the model is set through the environment, which ranks higher
    servers: set[str] = field(default_factory=set)
    instruction_paths: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)


class Instructions(Struct):
    sizes: dict[str, int] = field(default_factory=dict)  # in bytes, by path
    requested: set[str] = field(default_factory=set)  # every path that was looked up, even if there is no such file
    unreadable: list[str] = field(default_factory=list)

    def total_bytes(self, files: SetupFiles) -> int:
        total = sum(self.sizes.values())
        return total if files.max_bytes is None else min(total, files.max_bytes)


def find_setup_paths(change: Change, extra_globs: Iterable[str]) -> set[str]:
    """Returns the changed paths that are any agent's setup. If the running workflow is unknown, all workflows count."""
    globs = list(extra_globs)
    for files in filter(None, (agent.setup_files for agent in AGENTS)):
        globs += [*chain(*files.instructions), *files.settings, *files.other_globs]
        if files.own_folder:
            globs.append(f"{files.own_folder}**")
    workflows = changed_workflows(change) if change.workflow is None else change.paths & {change.workflow}
    return match_globs(change.paths, globs) | workflows


def changed_workflows(change: Change) -> set[str]:
    return match_globs(change.paths, WORKFLOW_GLOBS) | (change.paths & {change.workflow})


def changed_actions(change: Change) -> set[str]:
    return match_globs(change.paths, ("**/action.yml", "**/action.yaml"))


def match_globs(paths: Iterable[str], globs: Iterable[str]) -> set[str]:
    """Returns the paths that match. A glob is relative to the repository's root, and a folder matches all in it."""
    patterns = [_compile_glob(glob) for glob in set(globs) if glob.strip()]
    return {path for path in paths if any(pattern.fullmatch(path) for pattern in patterns)}


def _compile_glob(glob: str) -> re.Pattern[str]:
    glob = glob.strip().replace("\\", "/").removeprefix("./").strip("/")
    parts = re.split(r"(\*\*/|\*\*|\*|\?)", re.sub(r"\*{3,}", "**", glob))
    return re.compile("".join(_WILDCARDS.get(part) or re.escape(part) for part in parts) + "(?:/.*)?", re.DOTALL)


def read_settings(file_at: FileAt, files: SetupFiles) -> AgentSettings:
    settings, documents = AgentSettings(), []
    for path in files.settings:
        try:
            documents.append(_parse_settings_file(file_at, path))
        except UnreadableFile:
            settings.unreadable.append(path)
    for key in files.model_keys:
        for document in documents:
            model = lookup(document, key)
            if isinstance(model, str) and model.strip():
                settings.model, settings.is_variable = model.strip(), key.startswith("env.")
    for document in documents:
        settings.servers |= _enabled_servers(document.get(files.servers_key))
        settings.instruction_paths += _get_strings(document, files.instructions_key)
    return settings


def _parse_settings_file(file_at: FileAt, path: str) -> dict[str, Any]:
    import tomllib  # most commands never read a diff

    text = text_at(file_at, path)
    if not text or text.isspace():
        return {}
    try:
        document = tomllib.loads(text) if path.endswith(".toml") else json.loads(text)
    except (ValueError, RecursionError):
        raise UnreadableFile(path) from None
    if not isinstance(document, dict):
        raise UnreadableFile(path)
    return document


def _enabled_servers(servers: object) -> set[str]:
    if not isinstance(servers, dict):
        return set()
    return {name for name, server in servers.items() if isinstance(server, dict) and server.get("enabled") is not False}


def _get_strings(document: dict[str, Any], key: str | None) -> list[str]:
    value = lookup(document, key) if key else None
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)]


def load_instructions(
    file_at: FileAt, files: SetupFiles, settings: AgentSettings, changed: frozenset[str]
) -> Instructions:
    """Loads the files that the agent reads on every run, with their `@` imports.

    Of those that a folder or a glob brings in, only the changed ones are read, since the others cancel out.
    """
    loaded, texts = Instructions(), set()
    queue = deque((path, 0) for path in _list_entry_files(file_at, files, settings, changed))
    while queue:
        path, depth = queue.popleft()
        if path in loaded.requested or not _is_in_repository(path):
            continue
        if len(loaded.requested) >= size_limits.INSTRUCTION_FILES:
            loaded.unreadable.append(path)
            continue
        loaded.requested.add(path)
        try:
            text = text_at(file_at, path)
        except UnreadableFile:
            loaded.unreadable.append(path)
            continue
        if not text or text in texts:  # the same text twice means that one file is a link to the other
            continue
        texts.add(text)
        is_rule = depth == 0 and files.rules_folder is not None and path.startswith(files.rules_folder)
        is_scoped = is_rule and _is_path_scoped(text)
        if files.parses_markdown and path.endswith(".md"):
            text = _strip_comments(text)
        if not is_scoped:  # its imports are loaded all the same
            loaded.sizes[path] = len(text.encode())
        if depth < files.import_depth:
            names = _find_imports(text, parses_markdown=files.parses_markdown)
            queue.extend(
                (posixpath.normpath(posixpath.join(posixpath.dirname(path), name)), depth + 1) for name in names
            )
    return loaded


def _list_entry_files(
    file_at: FileAt, files: SetupFiles, settings: AgentSettings, changed: frozenset[str]
) -> list[str]:
    roots = list(next((group for group in files.instructions if any(_exists(file_at, path) for path in group)), ()))
    roots += [posixpath.normpath(path) for path in settings.instruction_paths if "*" not in path]
    globs = [path for path in settings.instruction_paths if "*" in path]
    if files.rules_folder:
        globs.append(f"{files.rules_folder}**/*.md")
    return roots + sorted(match_globs(changed, globs[: size_limits.LOADED_NAMES]))


def _exists(file_at: FileAt, path: str) -> bool:
    try:
        return bool(file_at(path))
    except UnreadableFile:
        return True


def _is_in_repository(path: str) -> bool:
    is_outside = path.startswith(("/", "~")) or path.split("/")[0] in (".", "..")
    return not is_outside and path.isprintable() and len(path) <= size_limits.NAME_CHARS


def _find_imports(text: str, *, parses_markdown: bool) -> list[str]:
    """Returns the paths after an `@`, which are relative to this file. Code blocks and code spans are skipped."""
    names, open_fence = [], None
    for line in text.split("\n"):
        fence = _FENCE.match(line)
        if fence and open_fence in (None, fence[1]):
            open_fence = None if open_fence else fence[1]
        elif open_fence is None and "@" in line:
            names += _IMPORT.findall(_CODE_SPAN.sub("", line))
    if parses_markdown:
        paths = (re.split(r"#|\]\(", name)[0].rstrip(_PUNCTUATION).replace("\\ ", " ") for name in names)
        names = [path for path in paths if path and not path.lower().endswith(_IGNORED_SUFFIXES)]
    return [name for name in names if not name.startswith("~")]


def _is_path_scoped(text: str) -> bool:
    """Whether a rule has `paths`, so that it is loaded only when the agent opens one of them."""
    return bool(_PATH_SCOPE.search(_front_matter(text)))


def _strip_comments(text: str) -> str:
    """Drops the front matter, and each HTML comment that starts a line."""
    kept, *comments = f"\n{text.removeprefix(_front_matter(text))}".split("\n<!--")
    after_each = (part.partition("-->")[2] if "-->" in part else f"\n<!--{part}" for part in comments)
    return (kept + "".join(after_each)).removeprefix("\n")


def _front_matter(text: str) -> str:
    before, end, _ = text.partition("\n---\n")
    return before + end if text.startswith("---\n") and end else ""
