"""Stands in for an agent's action: refuses what the real one refuses, and leaves a recorded session where it does."""

import hashlib
import json
import os
import re
import subprocess
import sys
import uuid
from datetime import UTC, datetime
from pathlib import Path

RECORDINGS = Path(__file__).resolve().parents[1] / "recordings"
RECORDED_WORKSPACE = "/home/runner/work/demo/demo"
REVIEW = 'add() subtracts.\n\nUse `a + b`, not "$(a - b)".'
SESSION = str(uuid.uuid4())


def replay(pattern, destination):
    """Writes a recording as though it had been made just now, in this workspace."""
    [recording] = RECORDINGS.glob(pattern)
    workspace, now = os.environ["GITHUB_WORKSPACE"], datetime.now(UTC).isoformat(timespec="milliseconds")
    text = recording.read_text(encoding="utf-8").replace(RECORDED_WORKSPACE, workspace)
    recorded_session = re.search(r'"session_?[iI]d": ?"(.*?)"', text)[1]
    text = text.replace(recorded_session, SESSION).replace('"msg_', f'"msg_{SESSION[:8]}')
    text = re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+Z", now.replace("+00:00", "Z"), text)
    text = re.sub(r'(?<="projectHash":")\w+', hashlib.sha256(workspace.encode()).hexdigest(), text)
    destination.parent.mkdir(parents=True, exist_ok=True)
    destination.write_text(text, encoding="utf-8")


def claude(inputs):
    require(inputs["anthropic_api_key"] and inputs["github_token"] and started_by_a_person())
    if os.environ.get("STUB_IS_KILLED"):
        replay("claude/e_sigterm/projects/*/*.jsonl", claude_transcript())
        sys.exit(143)

    execution_file = Path(os.environ["RUNNER_TEMP"], "claude-execution-output.json")
    replay("claude/a_simple/projects/*/*.jsonl", claude_transcript())
    replay("claude/a_simple_action/*.json", execution_file)
    messages = json.loads(execution_file.read_bytes())
    messages[-1]["result"] = REVIEW
    execution_file.write_text(json.dumps(messages), encoding="utf-8")
    if "Bash(gh pr comment:*)" in inputs["claude_args"]:
        [number] = re.findall(r"pull request (\d+)", inputs["prompt"])
        environ = os.environ | {"GH_TOKEN": inputs["github_token"]}
        subprocess.run(["gh", "pr", "comment", number, "--body-file", "-"], input=REVIEW.encode(), env=environ)
    return {"execution_file": execution_file}


def codex(inputs):
    require(inputs["openai-api-key"] and started_by_a_person())
    [command] = re.findall(r"`(.*?)`", inputs["prompt"])
    require(b"a - b" in subprocess.check_output(command.split()))
    now = datetime.now(UTC)
    rollout = Path.home() / f".codex/sessions/{now:%Y/%m/%d}/rollout-{now:%Y-%m-%dT%H-%M-%S}-{SESSION}.jsonl"
    replay("codex/simple/sessions/*/*/*/*.jsonl", rollout)
    return {"final-message": REVIEW}


def gemini(inputs):
    require(inputs["gemini_api_key"] and os.environ.get("GEMINI_CLI_TRUST_WORKSPACE") == "true")
    [diff] = re.findall(r"\S+\.txt", inputs["prompt"])
    require(b"a - b" in Path(diff).read_bytes() and "read_file" in json.loads(inputs["settings"])["tools"]["core"])
    project = Path.home() / ".gemini/tmp" / Path.cwd().name
    chat = project / f"chats/session-{datetime.now(UTC):%Y-%m-%dT%H-%M}-{SESSION[:8]}.jsonl"
    replay("gemini/simple_json/chats/*.jsonl", chat)
    replay("gemini/simple_json/stdout.log", Path("gemini-artifacts/stdout.log"))
    (project / ".project_root").write_text(os.environ["GITHUB_WORKSPACE"], encoding="utf-8")
    return {"summary": REVIEW}


def script(_):
    """A team's own script, which runs Claude Code and prints its review."""
    replay("claude/a_simple/projects/*/*.jsonl", claude_transcript())
    print(REVIEW)
    return {}


def claude_transcript():
    project = re.sub(r"\W", "-", os.environ["GITHUB_WORKSPACE"])
    return Path.home() / f".claude/projects/{project}/{SESSION}.jsonl"


def started_by_a_person():
    return json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())["sender"]["type"] == "User"


def require(condition):
    if not condition:
        raise RuntimeError("the real action could not do its job")


def main(action):
    [agent] = [agent for agent in (claude, codex, gemini, script) if agent.__name__ in action]
    outputs = agent(json.loads(os.environ.get("STUB_INPUTS", "{}")))
    with Path(os.environ["GITHUB_OUTPUT"]).open("a", encoding="utf-8") as file:
        file.writelines(f"{name}<<END\n{value}\nEND\n" for name, value in outputs.items())


if __name__ == "__main__":
    main(sys.argv[1])
