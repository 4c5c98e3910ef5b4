"""The instruction files that an agent loads on every run, with their `@` imports.

What an agent makes of an instruction file's text.

An agent's settings files: the model, the MCP servers, and the instruction files that they name.

The set-up paths: the files that a pull request can be blamed for.
"""

import json
import posixpath
import re
import tomllib
from collections import deque
from collections.abc import Iterable
from typing import Any

from msgspec import Struct, field

from ci_bench.agents.instruction_files import AgentFiles
from ci_bench.core import size_limits
from ci_bench.core.change import Change, FileAt, Unreadable, text_at
from ci_bench.core.parse import lookup

_FENCE = re.compile(r"\s*(```|~~~)")
_CODE_SPAN = re.compile(r"`[^`\n]*`")
_IMPORT = re.compile(r"(?<![^\s*_\[|])@((?:\\ |[^\s\\])+)")
_PUNCTUATION = ".,:;?!)]*_|"
_NOT_LOADED = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".pdf", ".mdx", ".mdc", ".markdown")
_FOR_CERTAIN_PATHS = re.compile(r"""(?m)^paths *:(?! *(\[ *\]|["']\*\*["']) *$)""")


def imports(text: str, *, parses_markdown: bool) -> list[str]:
    """The paths after an `@`, each relative to the file that names it. A name in code is no import."""
    names, open_fence = [], None
    for line in text.split("\n"):
        fence = _FENCE.match(line)
        if fence and open_fence in (None, fence[1]):
            open_fence = None if open_fence else fence[1]
        elif open_fence is None and "@" in line:
            names += _IMPORT.findall(_CODE_SPAN.sub("", line))
    if parses_markdown:
        paths = (re.split(r"#|\]\(", name)[0].rstrip(_PUNCTUATION).replace("\\ ", " ") for name in names)
        names = [path for path in paths if path and not path.lower().endswith(_NOT_LOADED)]
    return [name for name in names if not name.startswith("~")]


def is_for_certain_paths(text: str) -> bool:
    """Such a rule is loaded only when the agent opens one of those paths."""
    return bool(_FOR_CERTAIN_PATHS.search(_front_matter(text)))


def without_asides(text: str) -> str:
    """Drops the front matter, and each HTML comment that starts a line."""
    kept, *comments = f"\n{text.removeprefix(_front_matter(text))}".split("\n<!--")
    after_each = (part.partition("-->")[2] if "-->" in part else f"\n<!--{part}" for part in comments)
    return (kept + "".join(after_each)).removeprefix("\n")


def _front_matter(text: str) -> str:
    before, end, _ = text.partition("\n---\n")
    return before + end if text.startswith("---\n") and end else ""


class Settings(Struct):
    model: str | None = None
    servers: set[str] = field(default_factory=set)
    more_instructions: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)


def read_settings(file_at: FileAt, agent: AgentFiles) -> Settings:
    settings, documents = Settings(), []
    for path in agent.settings:
        try:
            documents.append(_document(file_at, path))
        except Unreadable:
            settings.unreadable.append(path)
    for key in agent.model_keys:
        for document in documents:
            model = lookup(document, key)
            if isinstance(model, str) and model.strip():
                settings.model = model.strip()
    for document in documents:
        settings.servers |= _enabled_servers(document.get(agent.servers_key))
        settings.more_instructions += _names_at(document, agent.more_instructions_key)
    return settings


def _document(file_at: FileAt, path: str) -> dict[str, Any]:
    text = text_at(file_at, path)
    if not text or text.isspace():
        return {}
    try:
        document = tomllib.loads(text) if path.endswith(".toml") else json.loads(text)
    except (ValueError, RecursionError):
        raise Unreadable(path) from None
    if not isinstance(document, dict):
        raise Unreadable(path)
    return document


def _enabled_servers(servers: object) -> set[str]:
    if not isinstance(servers, dict):
        return set()
    return {name for name, server in servers.items() if isinstance(server, dict) and server.get("enabled") is not False}


def _names_at(document: dict[str, Any], key: str | None) -> list[str]:
    value = lookup(document, key) if key else None
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)]


_BUILT_IN = (
    *("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", "AGENTS.override.md", "GEMINI.md", ".mcp.json", "opencode.json"),
    *(".claude/**", ".codex/**", ".gemini/**", ".github/copilot-instructions.md", ".github/instructions/**"),
    *("QWEN.md", ".qwen/**", ".pi/**", ".github/copilot/**"),
)
_ANY_WORKFLOW = (".github/workflows/*.yml", ".github/workflows/*.yaml", ".gitlab-ci.yml")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def setup_paths(change: Change, more_globs: Iterable[str]) -> set[str]:
    """Where it is not known which workflow is running, every workflow counts."""
    workflows = changed_workflows(change) if change.workflow is None else change.paths & {change.workflow}
    return matching(change.paths, (*_BUILT_IN, *more_globs)) | workflows


def changed_workflows(change: Change) -> set[str]:
    return matching(change.paths, _ANY_WORKFLOW) | (change.paths & {change.workflow})


def matching(paths: Iterable[str], globs: Iterable[str]) -> set[str]:
    """A glob starts at the repository's root. One that names a folder matches all that is in it."""
    patterns = [_pattern(glob) for glob in globs if glob.strip()]
    return {path for path in paths if any(pattern.fullmatch(path) for pattern in patterns)}


def _pattern(glob: str) -> re.Pattern[str]:
    glob = glob.strip().replace("\\", "/").removeprefix("./").strip("/")
    parts = re.split(r"(\*\*/|\*\*|\*|\?)", re.sub(r"\*{3,}", "**", glob))
    return re.compile("".join(_WILDCARDS.get(part) or re.escape(part) for part in parts) + "(?:/.*)?", re.DOTALL)


class Instructions(Struct):
    sizes: dict[str, int] = field(default_factory=dict)  # in bytes, by path
    asked_for: set[str] = field(default_factory=set)  # with the files that do not exist
    unreadable: list[str] = field(default_factory=list)

    def total_bytes(self, agent: AgentFiles) -> int:
        total = sum(self.sizes.values())
        return total if agent.most_bytes is None else min(total, agent.most_bytes)


def load_instructions(file_at: FileAt, agent: AgentFiles, settings: Settings, changed: frozenset[str]) -> Instructions:
    """Of the files that a folder or a glob brings in, only the changed ones are read. The others cancel out."""
    loaded, texts = Instructions(), set()
    queue = deque((path, 0) for path in _roots(file_at, agent, settings, changed))
    while queue:
        path, depth = queue.popleft()
        if path in loaded.asked_for or not _is_in_the_repository(path):
            continue
        if len(loaded.asked_for) >= size_limits.INSTRUCTION_FILES:
            loaded.unreadable.append(path)
            continue
        loaded.asked_for.add(path)
        try:
            text = text_at(file_at, path)
        except Unreadable:
            loaded.unreadable.append(path)
            continue
        is_a_link_to_another = text in texts
        if not text or is_a_link_to_another:
            continue
        texts.add(text)
        is_a_rule = depth == 0 and agent.rules_folder is not None and path.startswith(agent.rules_folder)
        is_scoped = is_a_rule and is_for_certain_paths(text)
        if agent.parses_markdown and path.endswith(".md"):
            text = without_asides(text)
        if not is_scoped:  # its imports are loaded all the same
            loaded.sizes[path] = len(text.encode())
        if depth < agent.import_depth:
            names = imports(text, parses_markdown=agent.parses_markdown)
            queue.extend(
                (posixpath.normpath(posixpath.join(posixpath.dirname(path), name)), depth + 1) for name in names
            )
    return loaded


def _roots(file_at: FileAt, agent: AgentFiles, settings: Settings, changed: frozenset[str]) -> list[str]:
    roots = list(next((group for group in agent.instructions if any(_exists(file_at, path) for path in group)), ()))
    roots += [posixpath.normpath(path) for path in settings.more_instructions if "*" not in path]
    globs = [path for path in settings.more_instructions if "*" in path]
    if agent.rules_folder:
        globs.append(f"{agent.rules_folder}**/*.md")
    return roots + sorted(matching(changed, globs[: size_limits.LOADED_NAMES]))


def _exists(file_at: FileAt, path: str) -> bool:
    try:
        return bool(file_at(path))
    except Unreadable:
        return True


def _is_in_the_repository(path: str) -> bool:
    is_outside = path.startswith(("/", "~")) or path.split("/")[0] in (".", "..")
    return not is_outside and path.isprintable() and len(path) <= size_limits.NAME_CHARS
