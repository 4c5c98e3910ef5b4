"""Stands in for Claude Code in a trial: registers itself for the guard, and writes a transcript.

Each model call costs $0.03 on the default model. Every start is noted in the file that STARTS names.
"""

import argparse
import json
import os
import signal
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--calls", type=int, default=int(os.environ.get("CALLS", 1)))
    parser.add_argument("--model", default="claude-sonnet-4-6")
    parser.add_argument("--end", choices=["answer", "hang", "error", "background"], default="answer")
    parser.add_argument("--unregistered", action="store_true")
    parser.add_argument("--time", help="of every record")
    options = parser.parse_args()
    signal.signal(signal.SIGINT, lambda number, frame: os._exit(0))  # as Claude Code does

    session, home = str(uuid.uuid4()), Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    for folder in ("projects/demo", "sessions"):
        (home / folder).mkdir(parents=True, exist_ok=True)
    if not options.unregistered:
        start = Path("/proc/self/stat").read_text(encoding="utf-8").rpartition(")")[2].split()[19]
        registration = json.dumps({"sessionId": session, "procStart": start})
        (home / f"sessions/{os.getpid()}.json").write_text(registration, encoding="utf-8")

    def line(kind, message, **more):
        now = options.time or datetime.now(UTC).isoformat()
        record = {"type": kind, "sessionId": session, "cwd": str(Path.cwd()), "timestamp": now, "message": message}
        return json.dumps(record | {"uuid": str(uuid.uuid4())} | more) + "\n"

    text, answer = line("user", {"role": "user", "content": "Work."}), {"type": "text", "text": "Done."}
    for number in range(1, options.calls + 1):
        id, is_last = f"{session}-{number}", number == options.calls and options.end in ("answer", "background")
        block = answer if is_last else {"type": "tool_use", "id": id, "name": "Bash", "input": {"command": id}}
        usage = {"input_tokens": 5000, "output_tokens": 1000}
        text += line("assistant", {"id": id, "model": options.model, "content": [block], "usage": usage})
        if not is_last:
            text += line("user", {"content": [{"type": "tool_result", "tool_use_id": id, "content": id}]})
    if options.end == "error":
        usage = {"input_tokens": 0, "output_tokens": 0}
        message = {"id": session, "model": "<synthetic>", "content": [answer], "usage": usage}
        text += line("assistant", message, isApiErrorMessage=True)
    transcript = home / f"projects/demo/{session}.jsonl"
    transcript.write_text(text, encoding="utf-8")

    with Path(os.environ["STARTS"]).open("a", encoding="utf-8") as file:
        start = {"pid": os.getpid(), "cwd": str(Path.cwd()), "environ": dict(os.environ)}
        file.write(json.dumps(start) + "\n")
    print("The agent's answer.")
    if options.end == "hang":
        time.sleep(100)
    for number in range(200 if options.end == "background" else 0):  # a subagent works on after the answer
        time.sleep(0.1)
        message = {"id": f"{session}-sub-{number}", "model": options.model, "content": [answer], "usage": usage}
        with transcript.open("a", encoding="utf-8") as file:
            file.write(line("assistant", message, isSidechain=True, agentId="a1"))


if __name__ == "__main__":
    main()
