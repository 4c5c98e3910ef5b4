"""What counts as a loop, for the guard and the check alike, and what counts as waiting instead."""

import json
import re
from collections.abc import Hashable
from contextlib import suppress

from msgspec import Struct

from ci_bench.core.run import CallStreak
from ci_bench.core.session import ToolCall

MAX_CYCLE_CALLS = 5

# Besides any tool with "wait" or "sleep" in its name, these look at work that runs in the background.
_WAITING_TOOL = re.compile(
    r"(?:.*[_.-])?(?:[Ww]ait|[Ss]leep)(?:_.*)?|TaskOutput|BashOutput|Monitor|ScheduleWakeup|ListAgents|list_agents"
    r"|read_background_output|list_background_processes|read_bash|read_powershell|read_agent"
)
_COMMAND_KEYS = ("command", "cmd", "commands", "code", "file_path")
_WAITING_HINTS = ("leep", "watch", "wait", "setTimeout", "write_stdin", ".output")  # far quicker than the patterns
# A pause of under five seconds does not count, being as common in a real loop. One of unknown length does.
_WAITING_COMMAND = re.compile(
    r"""(?:\b|\\n)[Ss]leep(?:[ ]-[Ss]\w*)?[ \\"']+(?:[5-9]|[1-9]\d|[\d.]+[mh]|\$)
    | sleep\((?![0-4][.)])[\w{]
    | Promise\([^;]{0,40}setTimeout\((?![^;]{0,40},\s*[0-4]?_?\d{1,3}\s*\))
    | gh[ ]run[ ]watch | --watch\b(?![= ](?:false|0)\b) | (?:kubectl|docker)[ ]wait\b
    | /tasks/\w+\.output\b  # where Claude Code keeps a background command's output
    """,
    re.VERBOSE,
)
_PATCH = re.compile(r"\*\*\* Begin Patch.*?(?:\*\*\* End Patch|\Z)", re.DOTALL)
# A script for Codex's `exec` that types something, or that only collects the output of the command it has just run.
_NOT_A_POLL = re.compile(r"""\bchars["']?\s*:\s*+(?!["'`]{2})|write_stdin\([^()]{0,200}\.session_id""")


class _KnownCall(Struct):
    last_seen: int  # its position among the agent's calls
    repeats: int
    failures: int


class LoopFinder:
    """Follows the calls of one agent or subagent, in the order in which it made them.

    A call is new unless its tool, arguments and result match one of the last five different calls. It is a repeat if
    nothing new has come since that match. So every round of a cycle counts, but a test run after a new edit does not.
    For a call that fails again, only new arguments are something new, since a result can differ by a mere timestamp.
    """

    def __init__(self) -> None:
        self._known: dict[tuple[Hashable, int | None], _KnownCall] = {}  # the least recent first
        self._position = self._last_new = self._last_new_arguments = 0

    def add(self, call: ToolCall) -> CallStreak:
        """Returns how often the call has been repeated, counting its first time."""
        self._position += 1
        if call.waits:
            self._known.clear()
        action = self._position if call.arguments is None else (call.name, call.arguments)
        known = self._known.pop((action, call.result), None)
        if known is None:
            known, self._last_new = _KnownCall(self._position, 1, int(call.failed)), self._position
            if all(action != other for other, _ in self._known):
                self._last_new_arguments = self._position
        elif known.last_seen >= (self._last_new_arguments if call.failed else self._last_new):
            known.repeats += 1
            known.failures += call.failed
        # The rest of a cycle is one count behind, since its second round came after new calls.
        others = sum(
            other.last_seen > known.last_seen and other.repeats >= known.repeats - 1 for other in self._known.values()
        )
        known.last_seen, self._known[action, call.result] = self._position, known
        if len(self._known) > MAX_CYCLE_CALLS:
            del self._known[next(iter(self._known))]
        return CallStreak(call.name, known.repeats, known.failures, cycle_calls=1 + others)


def is_waiting_call(tool: str, arguments: object) -> bool:
    """Whether a call lets time pass, or looks at work that runs in the background."""
    if _WAITING_TOOL.fullmatch(tool):
        return True
    if isinstance(arguments, str) and arguments.startswith("{"):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    if tool == "write_stdin":
        return not (isinstance(arguments, dict) and arguments.get("chars"))
    command = next(filter(None, map(arguments.get, _COMMAND_KEYS)), None) if isinstance(arguments, dict) else arguments
    if isinstance(command, list):
        command = " ".join(word for word in command if isinstance(word, str))
    if not isinstance(command, str) or not any(hint in command for hint in _WAITING_HINTS):
        return False
    command = _PATCH.sub("", command)
    is_a_poll = "tools.write_stdin(" in command and not _NOT_A_POLL.search(command)
    return is_a_poll or bool(_WAITING_COMMAND.search(command))
