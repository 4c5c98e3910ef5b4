"""Tells from a command's words that its agent will be out of the guard's sight."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath

_RUN_IT_ELSEWHERE = ("docker", "podman", "nerdctl", "kubectl", "ssh", "sudo")
_OTHER_AGENTS = ("aider", "amp", "cline", "copilot", "cursor-agent", "goose", "mini", "openhands", "pi", "qwen")
_HIDING_SWITCHES = {"claude": ("--no-session-persistence",), "codex": ("--ephemeral",), "gemini": ("--sandbox", "-s")}


def why_unguardable(command: Sequence[str], environ: Mapping[str, str]) -> str | None:
    """A script may start any agent, so only the end shows whether one was seen."""
    program = PurePath(command[0]).stem
    if program in _RUN_IT_ELSEWHERE:
        return f"`{program}` may run it out of the guard's reach; start the guard there, next to the agent"
    if program in _OTHER_AGENTS:
        return f"it follows Claude Code, Codex, Gemini CLI and opencode, but not `{program}`"
    for switch in _HIDING_SWITCHES.get(program, ()):
        if switch in command:
            return f"with `{switch}`, it leaves no session where the guard can follow it"
    if program == "gemini" and environ.get("GEMINI_SANDBOX", "").lower() not in ("", "0", "false"):
        return "with `GEMINI_SANDBOX`, it runs in a container of its own"
    return None
