"""Reading, judging and replaying, as whole commands: python -m benchmarks.speed [--ccusage PATH]"""

import compileall
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import click

from benchmarks.common import CI_BENCH, ROOT, Targets, command, peak_mib, seconds, write_history

MB = 10**6
BARE_LOOP = "import json, sys\nfor line in open(sys.argv[1], encoding='utf-8'): json.loads(line)"


def write_transcript(
    path: Path, recording: str, size: int, *, with_cost: bool = False, only_messages: bool = False
) -> Path:
    """A recorded transcript over and over, each time under new message ids."""
    [recorded] = (ROOT / "tests/recordings/claude" / recording).glob("projects/*/*.jsonl")
    lines = recorded.read_text(encoding="utf-8").replace(recorded.stem, path.stem).splitlines(keepends=True)
    kinds = {line: json.loads(line)["type"] for line in lines}
    body = "".join(
        line
        for line in lines
        if kinds[line] != "cost-state" and (not only_messages or kinds[line] in ("user", "assistant"))
    )
    pieces = re.split(r'(?<=msg_)|(?<=toolu_)|(?<=req_)|(?<="uuid":")', body)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8") as file:
        copies = size // len(body) + 1
        for copy in range(copies):
            file.write(f"{path.stem}{copy}".join(pieces))
        file.writelines(_scaled(line, copies) for line in lines if with_cost and kinds[line] == "cost-state")
    return path


def _scaled(totals: str, factor: int) -> str:
    """Totals that fall short of the requests would not be believed, and the requests would be priced instead."""
    figure = r'(?i)((?:tokens|costUSD)":)([0-9.]+)'
    return re.sub(figure, lambda found: f"{found[1]}{json.loads(found[2]) * factor}", totals)


def measure(path: Path) -> Callable[[], object]:
    return command(*CI_BENCH, "measure", "--json", path)


def large_transcripts(folder: Path, targets: Targets, ccusage: str | None) -> None:
    shapes = {
        "a looping run": ("g_loop", False),
        "a plain run": ("a_simple", False),
        "short messages only": ("a_simple", True),
    }
    for name, (recording, only_messages) in shapes.items():
        path = write_transcript(
            folder / "home/projects/demo/large.jsonl", recording, 100 * MB, only_messages=only_messages
        )
        ours, bare = seconds([measure(path), command(sys.executable, "-c", BARE_LOOP, path)])
        targets.at_most(f"100 MB of {name} ÷ json.loads loop", ours / bare, 2.5)
        targets.at_most(f"100 MB of {name}, peak MiB", peak_mib(*CI_BENCH, "measure", "--json", path), 64)
        if ccusage:
            home = folder / "home"
            alone = (
                "unshare",
                "--net",
                "env",
                "-i",
                f"PATH={os.environ['PATH']}",
                f"HOME={home}",
                f"CLAUDE_CONFIG_DIR={home}",
            )
            peer = (*alone, ccusage, "claude", "session", "--offline", "--json")
            if not json.loads(subprocess.check_output(peer))["totals"]["totalTokens"]:
                raise click.ClickException("ccusage found no tokens")
            ours, theirs = seconds([measure(path), command(*peer)])
            targets.at_most(f"100 MB of {name} ÷ ccusage", ours / theirs, 2)


def growth(folder: Path, targets: Targets) -> None:
    def tenfold(name: str, action: Callable[[int], Callable[[], object]], size: int) -> None:
        small, large = seconds([action(size), action(10 * size)], 3)
        targets.at_most(f"{name}, ten times the size", large / small, 12)

    def many_files(count: int) -> Path:
        for index in range(count):
            write_transcript(folder / f"files-{count}/s{index}x.jsonl", "a_simple", 1, with_cost=True)
        return folder / f"files-{count}"

    def messages(count: int) -> Path:
        path = folder / f"messages-{count}.json"
        turn = [{"role": "assistant", "content": "x" * 50}, {"role": "tool", "name": "read", "content": "x" * 300}]
        path.write_text(json.dumps(turn * (count // 2)), encoding="utf-8")
        return path

    def telemetry(copies: int) -> Path:
        """A framework's and a client's spans in separate traces, over and over under new ids."""
        recorded = (ROOT / "tests/sources/otel-openinference/c_langgraph_double/otlp.jsonl").read_text(encoding="utf-8")
        pieces = re.split(r'(?<=[sS]panId":")(?!")|(?<=traceId":")|(?<=chatcmpl-)', recorded)
        path = folder / f"telemetry-{copies}.jsonl"
        path.write_text("".join(f"{copy:04x}".join(pieces) for copy in range(copies)), encoding="utf-8")
        return path

    def over_history(*words: str | Path) -> Callable[[int], Callable[[], object]]:
        return lambda count: command(*CI_BENCH, *words, "--baseline", write_history(folder / f"h{count}.jsonl", count))

    tenfold(
        "transcript of 30 MB",
        lambda size: measure(write_transcript(folder / f"t{size}.jsonl", "a_simple", size)),
        30 * MB,
    )
    tenfold("telemetry of 10 MB", lambda copies: measure(telemetry(copies)), 260)
    tenfold("folder of 500 files", lambda count: measure(many_files(count)), 500)
    tenfold(
        "history of 20,000 runs", over_history("check", ROOT / "examples/normal.json", "--series", "review"), 20_000
    )
    tenfold("backtest of 1,000 runs", over_history("backtest"), 1000)
    tenfold("waste of 30,000 messages", lambda count: command(*CI_BENCH, "waste", messages(count)), 30_000)
    if sys.platform == "linux":
        files = folder / "files-5000"
        one, every = seconds([command("taskset", "-c", "0", *CI_BENCH, "measure", "--json", files), measure(files)], 3)
        print(f"5,000 files on one core ÷ on {os.cpu_count()}: {one / every:.2f}")


def start_up(folder: Path, targets: Targets) -> None:
    session = write_transcript(folder / "typical.jsonl", "a_simple", 2 * MB, with_cost=True)
    check = (
        *CI_BENCH,
        "check",
        session,
        "--series",
        "review",
        "--baseline",
        write_history(folder / "typical-history.jsonl", 200),
    )
    ours, imports = seconds([command(*check), command(sys.executable, "-c", "import numpy, yaml")], 21)
    targets.at_most("check of 2 MB ÷ import numpy, yaml", ours / imports, 2.5)


@click.command(help=__doc__)
@click.option("--ccusage", help="Its executable, to compare with. That takes Linux, and root for a network namespace.")
@click.argument("only", nargs=-1, type=click.Choice(["large", "growth", "start-up"]))
def main(ccusage: str | None, only: tuple[str, ...]) -> None:
    targets = Targets()
    compileall.compile_dir(ROOT / "ci_bench", quiet=1)  # as pip does on installing
    with tempfile.TemporaryDirectory() as scratch:
        if not only or "start-up" in only:
            start_up(Path(scratch), targets)
        if not only or "large" in only:
            large_transcripts(Path(scratch), targets, ccusage)
        if not only or "growth" in only:
            growth(Path(scratch), targets)
    targets.exit()


if __name__ == "__main__":
    main()
