"""The instruction files that an agent loads on every run, with their `@` imports."""

import posixpath
from collections import deque

from msgspec import Struct, field

from ci_bench import size_limits
from ci_bench.diffs import markdown
from ci_bench.diffs.agents import AgentFiles
from ci_bench.diffs.change import FileAt, Unreadable, text_at
from ci_bench.diffs.paths import matching
from ci_bench.diffs.settings import Settings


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
        is_scoped = is_a_rule and markdown.is_for_certain_paths(text)
        if agent.parses_markdown and path.endswith(".md"):
            text = markdown.without_asides(text)
        if not is_scoped:  # its imports are loaded all the same
            loaded.sizes[path] = len(text.encode())
        if depth < agent.import_depth:
            names = markdown.imports(text, parses_markdown=agent.parses_markdown)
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
