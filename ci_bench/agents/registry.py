from ci_bench.agents.claude import CLAUDE
from ci_bench.agents.codex import CODEX
from ci_bench.agents.copilot import COPILOT
from ci_bench.agents.gemini import GEMINI
from ci_bench.agents.pi import PI
from ci_bench.agents.qwen import QWEN

HOMES = (
    *(CLAUDE, CODEX, GEMINI, COPILOT, QWEN, PI),
    # Each of these moves only the sessions, and leaves the settings where they are.
    QWEN._replace(variable="QWEN_RUNTIME_DIR"),
    PI._replace(variable="PI_CODING_AGENT_SESSION_DIR", default=".pi/agent/sessions", sessions=""),
)
