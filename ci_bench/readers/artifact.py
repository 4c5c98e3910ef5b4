"""The sessions in an artifact of a CI run."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from ci_bench.model.run import Run
from ci_bench.model.session import Session
from ci_bench.readers import registry
from ci_bench.readers.feed import FileContent
from ci_bench.readers.format import ReadOptions, Source
from ci_bench.readers.joining import join_files
from ci_bench.readers.one_file import Declined, read_unpacked
from ci_bench.readers.unpacking import unpack
from ci_bench.text.files import open_bytes

_LIKELY_NAME = re.compile(
    r"(?i)^(usage|firewall-audit-logs)$|claude|codex|gemini|copilot|opencode|qwen|agent|session|transcript|execution"
)
# gh-aw's files have so few fields that only their names tell them from a step log.
_GH_AW_FORMATS = {
    "token_usage.jsonl": "gh-aw-token-usage",
    "token-usage.jsonl": "gh-aw-token-usage",
    "agent_usage.json": "gh-aw-agent-usage",
    "agent_usage.jsonl": "gh-aw-agent-usage",
}
_AGENTS_FORMATS = frozenset(format.name for format in registry.AGENT_FORMATS)
GH_AW_DETECTION = "detection"  # a job that checks the agent's output, and the folder with its spend


class ArtifactContent(NamedTuple):
    of_the_agent: list[Session | Run]
    of_the_detection: list[Session | Run]
    has_unread: bool  # files that may hold spend


def may_hold_a_session(artifact_name: str) -> bool:
    return bool(_LIKELY_NAME.search(artifact_name))


def read_artifact(path: Path, options: ReadOptions, *, is_named: bool) -> ArtifactContent:
    """Unless the user named it, only agents' own formats count: a table or Run lines may be a report on other runs."""
    results = list(_files_in(path, options))
    files = [each for each in results if isinstance(each, FileContent)]
    if not is_named or any(file.source.options.format for file in files):
        files = [file for file in files if _AGENTS_FORMATS.issuperset(file.by_format)]

    def is_the_detections(file: FileContent) -> bool:
        folders = Path(file.source.name).relative_to(path).parent.parts
        return bool(file.source.options.format) and GH_AW_DETECTION in folders

    return ArtifactContent(
        of_the_agent=[item.content for item in join_files(file for file in files if not is_the_detections(file))],
        of_the_detection=[item.content for item in join_files(filter(is_the_detections, files))],
        has_unread=any(isinstance(each, Declined) and each.may_hold_spend for each in results),
    )


def _files_in(path: Path, options: ReadOptions) -> Iterator[FileContent | Declined]:
    with open_bytes(path) as archive:
        for file in unpack(Source(path, options), archive):
            format = _GH_AW_FORMATS.get(Path(file.source.name).name)
            source = structs.replace(file.source, options=structs.replace(options, format=format))
            yield read_unpacked(file._replace(source=source))
