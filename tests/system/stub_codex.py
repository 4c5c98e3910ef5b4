"""Stands in for Codex: it holds a rollout open, takes no lock, and sets no variable for its tools.

Each of its $CALLS calls costs $0.16 and runs the shell command $TOOL. After its final answer it runs $AFTERWARDS.
"""

import json
import os
import subprocess
import sys
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path


def main(arguments):
    id, folder = str(uuid.uuid4()), arguments[arguments.index("--cd") + 1] if "--cd" in arguments else "."
    path = Path.home() / f".codex/sessions/2026/12/31/rollout-2026-12-31T00-00-00-{id}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8") as rollout:

        def write(kind, **payload):
            record = {"timestamp": datetime.now(UTC).isoformat(), "type": kind, "payload": payload}
            print(json.dumps(record), file=rollout, flush=True)

        write("session_meta", id=id, cwd=str(Path(folder).resolve()))
        write("turn_context", model="gpt-5.5")
        write("event_msg", type="task_started")
        for number in range(1, int(os.environ.get("CALLS", "100")) + 1):
            write("response_item", type="function_call", call_id=f"c{number}", name="shell", arguments=str(number))
            usage = {"total_token_usage": tokens(number), "last_token_usage": tokens(1)}
            write("event_msg", type="token_count", info=usage)
            subprocess.run(os.environ.get("TOOL", ""), shell=True, check=False)
            write("response_item", type="function_call_output", call_id=f"c{number}", output="done")
            time.sleep(0.3)
        write("event_msg", type="task_complete")
        subprocess.run(os.environ.get("AFTERWARDS", ""), shell=True, check=False)


def tokens(calls):
    return {"input_tokens": 20_000 * calls, "output_tokens": 2000 * calls, "total_tokens": 22_000 * calls}


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(1)
