"""Points each agent's real command line at the scripted API. They run shell commands unasked, so see `isolated`.

The agents that have a default model run on it. All of them have their telemetry and updates turned off.
"""

import json
import os
from pathlib import Path
from typing import NamedTuple

from genai_prices import Usage, calc_price

from benchmarks.common import ROOT

CACHE = Path(os.environ.get("SYSTEM_TEST_CACHE", ROOT / ".ci/cache"))
PACKAGES = CACHE / "agents/node_modules"  # where .ci/run installs them
_MODELS = {
    "claude": "claude-opus-5-6",
    "codex": "gpt-6.3-astra",
    "gemini": "gemini-3.8-flash",
    "opencode": "claude-sonnet-4-6",
}
# At today's list prices, since the list dates its changes.
USD_A_CALL = {
    agent: float(calc_price(Usage(input_tokens=10_000, output_tokens=2_000), model).total_price)
    for agent, model in _MODELS.items()
}
ACTIONS = {
    "claude": ["node", str(Path(__file__).with_name("claude_code_action.mjs")), str(PACKAGES)],
    "codex": ["node", str(Path(__file__).with_name("codex_action.mjs"))],
    "gemini": ["bash", str(Path(__file__).with_name("run_gemini_cli.sh"))],
}
_CODEX_CONFIG = """
model_provider = "proxy"
model_providers.proxy = {{name = "Proxy", base_url = "{url}/v1", wire_api = "responses"}}
analytics.enabled = false
features = {{plugins = false, apps = false}}
"""


class Launch(NamedTuple):
    command: list[str]
    environ: dict[str, str]  # beside HOME and PATH


def isolated(*command: str | Path) -> list[str | Path]:
    """The command, with no network but loopback and no process but its own. The shell stays, to reap orphans."""
    script = 'ip link set lo up && "$@"; exit'
    return ["unshare", "--net", "--pid", "--kill-child", "--mount-proc", "bash", "-c", script, "_", *command]


def build_launch(agent: str, prompt: str, url: str, home: Path) -> Launch:
    return {"claude": _claude, "codex": _codex, "gemini": _gemini, "opencode": _opencode}[agent](prompt, url, home)


def build_action_launch(agent: str, prompt: str, url: str, home: Path) -> Launch:
    """Starts the agent as its maker's GitHub Action does, with the same options and the same tree of processes."""
    environ = build_launch(agent, prompt, url, home).environ | {"PROMPT": prompt}
    if agent == "codex":
        (home / ".codex").mkdir(parents=True, exist_ok=True)
        (home / ".codex/config.toml").write_text(_CODEX_CONFIG.format(url=url), encoding="utf-8")
        environ["CODEX_HOME"] = str(home / ".codex")
    return Launch(ACTIONS[agent], environ)


def _claude(prompt: str, url: str, home: Path) -> Launch:
    options = "--allowedTools Bash,Agent --output-format stream-json --verbose"
    environ = {"ANTHROPIC_API_KEY": "none", "ANTHROPIC_BASE_URL": url, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    return Launch(["claude", "-p", prompt, *options.split()], environ)


def _codex(prompt: str, url: str, home: Path) -> Launch:
    settings = _CODEX_CONFIG.format(url=url).strip().splitlines()
    options = "--json --skip-git-repo-check --sandbox danger-full-access"
    return Launch(["codex", "exec", *options.split(), *(f"--config={each}" for each in settings), prompt], {})


def _gemini(prompt: str, url: str, home: Path) -> Launch:
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    }
    (home / ".gemini").mkdir(parents=True, exist_ok=True)
    (home / ".gemini/settings.json").write_text(json.dumps(settings), encoding="utf-8")
    environ = {"GEMINI_API_KEY": "none", "GOOGLE_GEMINI_BASE_URL": url, "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    options = "--yolo --output-format json --prompt"
    return Launch(["gemini", *options.split(), prompt], environ)


def _opencode(prompt: str, url: str, home: Path) -> Launch:
    provider = {"anthropic": {"options": {"baseURL": f"{url}/v1"}}}
    settings = json.dumps({"autoupdate": False, "share": "disabled", "provider": provider})
    environ = {f"OPENCODE_DISABLE_{name}": "1" for name in ("MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")}
    environ |= {"ANTHROPIC_API_KEY": "none", "OPENCODE_CONFIG_CONTENT": settings}
    return Launch(["opencode", "run", "--format", "json", "--model", "anthropic/claude-sonnet-4-6", prompt], environ)
