"""The set-up paths: the files that a pull request can be blamed for."""

import re
from collections.abc import Iterable

from ci_bench.diffs.change import Change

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
