"""The list of supported agents."""

from importlib import import_module

from ci_bench.agents.agent import Agent

# The agents' formats are tried in this order.
_FOLDERS = (
    "claude",
    "codex",
    "gemini",
    "opencode",
    "copilot",
    "gh_aw",
    "qwen",
    "atif",
    "mini_swe_agent",
    "openhands",
    "pi",
    "cline",
    "aider",
)
AGENTS: tuple[Agent, ...] = tuple(import_module(f"ci_bench.agents.{folder}").AGENT for folder in _FOLDERS)
