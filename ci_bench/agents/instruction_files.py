"""The files of a repository that each agent reads when it starts in its root.

The first four were measured with the real CLIs, and the others are as their manuals say.
docs/setup.md has the same table.
"""

from typing import NamedTuple


class AgentFiles(NamedTuple):
    instructions: tuple[tuple[str, ...], ...]  # in order of preference: the first group that has a file is loaded
    settings: tuple[str, ...]  # a later file overrides an earlier one
    model_keys: tuple[str, ...]  # within the settings; likewise
    servers_key: str
    rules_folder: str | None = None  # its Markdown files are loaded too, unless they are for certain paths only
    import_depth: int = 0
    more_instructions_key: str | None = None  # a setting that names further files
    most_bytes: int | None = None
    parses_markdown: bool = False  # it drops comments and front matter, and punctuation after an import
    own_folder: str | None = None


AGENTS = {
    "claude-code": AgentFiles(
        instructions=(("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md"), ("AGENTS.md", ".claude/AGENTS.md")),
        settings=(".mcp.json", ".claude/settings.json", ".claude/settings.local.json"),
        model_keys=("model", "env.ANTHROPIC_MODEL"),
        servers_key="mcpServers",
        rules_folder=".claude/rules/",
        import_depth=4,
        parses_markdown=True,
        own_folder=".claude/",
    ),
    "codex": AgentFiles(
        instructions=(("AGENTS.override.md",), ("AGENTS.md",)),
        settings=(".codex/config.toml",),
        model_keys=("model",),
        servers_key="mcp_servers",
        most_bytes=32 * 1024,
        own_folder=".codex/",
    ),
    "gemini-cli": AgentFiles(
        instructions=(("GEMINI.md",),),
        settings=(".gemini/settings.json",),
        model_keys=("model", "model.name"),
        servers_key="mcpServers",
        import_depth=5,
        more_instructions_key="context.fileName",
        own_folder=".gemini/",
    ),
    "opencode": AgentFiles(
        instructions=(("AGENTS.md",), ("CLAUDE.md",)),
        settings=("opencode.json",),
        model_keys=("model",),
        servers_key="mcp",
        more_instructions_key="instructions",
    ),
    "copilot-cli": AgentFiles(
        instructions=((".github/copilot-instructions.md", "AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "GEMINI.md"),),
        settings=(".mcp.json", ".github/copilot/settings.json", ".github/copilot/settings.local.json"),
        model_keys=("model",),
        servers_key="mcpServers",
        import_depth=2,  # at least; its manual names no limit
        own_folder=".github/instructions/",
    ),
    "qwen-code": AgentFiles(
        instructions=(("QWEN.md", "AGENTS.md", ".qwen/QWEN.local.md"),),
        settings=(".qwen/settings.json",),
        model_keys=("model.name",),
        servers_key="mcpServers",
        rules_folder=".qwen/rules/",
        import_depth=5,
        more_instructions_key="context.fileName",
        own_folder=".qwen/",
    ),
    "pi": AgentFiles(
        instructions=(("AGENTS.md",), ("CLAUDE.md",)),
        settings=(".pi/settings.json",),
        model_keys=("defaultModel",),
        servers_key="",  # it has no MCP
        own_folder=".pi/",
    ),
}
