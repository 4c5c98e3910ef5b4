"""Stands in for Claude Code under `ci-bench guard`: it writes a long transcript, and prints what that costs the guard.

A real agent would take hours to write so much. The argument is a file with the lines to write.
"""

import json
import os
import sys
import time
from pathlib import Path

from ci_bench.core.processes import current_process

_LINES_KEPT_BACK, _LINES_A_TURN, _SECONDS_A_TURN = 240, 4, 0.5


def main(lines_file: Path) -> None:
    guard, own, home = Path(f"/proc/{os.getppid()}"), current_process(), Path.home() / ".claude"
    transcript = home / "projects/demo" / lines_file.name
    for folder in (transcript.parent, home / "sessions"):
        folder.mkdir(parents=True)
    registration = {"sessionId": lines_file.stem, "procStart": own.start}
    (home / f"sessions/{own.pid}.json").write_text(json.dumps(registration), encoding="utf-8")

    def cpu_seconds() -> float:
        return int((guard / "schedstat").read_bytes().split()[0]) / 1e9

    def figure(file: str, name: str) -> int:
        return int((guard / file).read_text(encoding="utf-8").partition(f"{name}:")[2].split()[0])

    lines = lines_file.read_bytes().splitlines(keepends=True)
    with transcript.open("wb", buffering=0) as file:
        before, read_before = cpu_seconds(), figure("io", "rchar")
        size = file.write(b"".join(lines[:-_LINES_KEPT_BACK]))
        while figure("io", "rchar") - read_before < size:
            time.sleep(1)
        time.sleep(1)
        caught_up, began = cpu_seconds(), time.monotonic()
        for start in range(len(lines) - _LINES_KEPT_BACK, len(lines), _LINES_A_TURN):
            file.write(b"".join(lines[start : start + _LINES_A_TURN]))
            time.sleep(_SECONDS_A_TURN)
    share = (cpu_seconds() - caught_up) / (time.monotonic() - began)
    print(json.dumps({"share": share, "seconds_to_read": caught_up - before, "mib": figure("status", "VmHWM") / 1024}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
