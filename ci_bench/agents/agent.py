"""The description of an agent: its file formats, where it keeps sessions, its setup files and how it is guarded."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ci_bench.agents.live_sessions import Pairing, ProcessMatch
from ci_bench.core.processes import Process
from ci_bench.parsing.reader import Format
from ci_bench.parsing.values import Record


class Home(NamedTuple):
    """A folder in which an agent saves its sessions."""

    variable: str  # the environment variable that moves the home
    default: str  # relative to the user's home directory
    sessions: str  # the sessions folder, relative to the home
    pattern: str  # a regular expression for a session file's path, relative to the sessions folder

    def find_sessions_folder(self, process: Process) -> Path:
        """Uses the process's own environment, since a step can give its agent a different home from the guard's."""
        environ = process.read_environ(self.variable, "HOME")
        root = environ.get(self.variable) or Path(environ.get("HOME") or os.path.expanduser("~"), self.default)  # noqa: PTH111
        return process.cwd / root / self.sessions


class SessionHeader(NamedTuple):
    """What the start of a session file says about the session."""

    session_id: str  # for a subagent's file, the id of the session that started it
    is_in_workspace: bool
    is_fork: bool = False  # its first record is new, but copies of older ones follow


class SetupFiles(NamedTuple):
    """The files that an agent loads when it starts in a repository's root. docs/setup.md sums them up."""

    instructions: tuple[tuple[str, ...], ...]  # alternative groups: the first with an existing file is loaded
    settings: tuple[str, ...]  # a later file overrides an earlier one
    model_keys: tuple[str, ...]  # the settings that name the model; a later key overrides an earlier one
    servers_key: str  # the setting that lists MCP servers
    instructions_key: str | None = None  # the setting that names further instruction files
    rules_folder: str | None = None  # its Markdown files are loaded too, unless they apply to certain paths only
    import_depth: int = 0  # how deep `@path` imports are followed
    max_bytes: int | None = None  # the agent cuts its instructions off here
    parses_markdown: bool = False  # it drops comments, front matter, and punctuation after an import
    own_folder: str | None = None  # a change in it is reported even if it cannot be priced
    other_globs: tuple[str, ...] = ()  # further paths that count as setup


class GuardSupport(NamedTuple):
    """What the guard needs in order to watch an agent."""

    # Yields the sessions that a process writes, if it is this agent. The paths are the files it has open for writing.
    match_process: Callable[[Process, list[Path], Pairing], Iterator[ProcessMatch]]
    resume_options: tuple[str, ...] = ()  # for its `Pairing`: with one of these, it may write an older session
    hiding_options: tuple[str, ...] = ()  # with one of these, it leaves no session where the guard can read it
    sandbox_variable: str | None = None  # when this is set, it runs in a container
    tool_variable: str = ""  # the agent sets it in its tools' environment: to its session id, its process id or 1
    reports_totals_when_stopped: bool = False  # its final totals include the model call that was interrupted


HeaderParser = Callable[[Record, Path, Path], SessionHeader | None]  # takes a record, its file and the workspace
PathFinder = Callable[[Mapping[str, str], Path], list[Path]]  # takes the environment and the workspace


def parse_cwd_header(record: Record, path: Path, workspace: Path) -> SessionHeader | None:
    """Parses a record with `sessionId` and `cwd`. The file's folder is ambiguous: `a/b` and `a-b` get the same one."""
    if "cwd" not in record:
        return None
    return SessionHeader(str(record.get("sessionId")), is_within(record["cwd"], workspace))


def _no_paths(environ: Mapping[str, str], workspace: Path) -> list[Path]:
    return []


class Agent(NamedTuple):
    name: str  # as in `Run.agent`
    title: str  # its name in messages
    formats: tuple[Format, ...]  # in the order in which they are tried
    command: str | None = None  # the name of its executable
    setup_files: SetupFiles | None = None
    guard: GuardSupport | None = None
    output_name: str | None = None  # its GitHub Action gives every output file this name
    export_command: str | None = None  # saves a session from its database in a format that can be read

    # For `session: auto`.
    homes: tuple[Home, ...] = ()
    parse_header: HeaderParser = parse_cwd_header  # returns None for a record that is not a header
    has_partial_transcripts: bool = False  # they lack some requests that its output includes
    get_timestamp: Callable[[Record], object] = lambda record: record.get("timestamp")
    find_outputs: PathFinder = _no_paths  # where its GitHub Action saves its output
    find_proxy_logs: PathFinder = _no_paths  # read only if no agent's own files are found
    # For a database that cannot be measured. Takes the environment, the workspace and a Unix time, and returns ids.
    find_unread_sessions: Callable[[Mapping[str, str], Path, float], list[str]] = lambda environ, workspace, since: []


def is_within(folder: object, workspace: Path) -> bool:
    """Whether `folder`, an unchecked value from a record, is the workspace or lies inside it."""
    if not isinstance(folder, str) or "\0" in folder or not Path(folder).is_absolute():
        return False
    return Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(workspace))


def user_home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("USERPROFILE" if os.name == "nt" else "HOME") or Path.home())
