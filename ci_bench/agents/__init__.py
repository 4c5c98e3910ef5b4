"""Everything that ci-bench knows about each agent, in one folder per agent.

A folder's `__init__.py` defines `AGENT`, an `agent.Agent`. Every command that reads sessions imports it, so it must
stay cheap: it only names the agent's readers, which are imported when their format appears.
To add an agent, add a folder and list it here.
"""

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
