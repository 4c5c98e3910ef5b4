"""A history or an output is written whole or not at all, and stays the file that it was."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from msgspec import structs

from ci_bench.core import files
from tests.support.data import DAY, NORMAL, ordinary, write_lines
from tests.support.store_contract import add, read

pytestmark = pytest.mark.system
CI_BENCH = (sys.executable, "-m", "ci_bench")


def sizes_in(folder):
    with suppress(FileNotFoundError):
        return sum(path.stat().st_size for path in folder.iterdir())
    return 0


@pytest.mark.parametrize("also_updates", [False, True])
@pytest.mark.parametrize("bytes_written", [1, 10**6, 4 * 10**6])
def test_a_killed_record_leaves_none_or_all(cli, tmp_path, also_updates, bytes_written):
    old = ordinary(50, series="a")
    marked = [structs.replace(old[0], merged=True)] if also_updates else []
    new = ordinary(12_000, seed=2, series="a", started_at=DAY, recorded_at=DAY, task="x" * 250)
    source = write_lines(tmp_path / "source.jsonl", marked + new)
    history = write_lines(tmp_path / "store/history.jsonl", old)

    kill_at = sizes_in(history.parent) + bytes_written
    with subprocess.Popen([*CI_BENCH, "record", source, "--baseline", history]) as writer:
        while writer.poll() is None and sizes_in(history.parent) < kill_at:
            pass
        writer.send_signal(signal.SIGKILL)

    everything = marked + old[len(marked) :] + new
    is_none_or_all = read(str(history)) in (old, everything)
    assert is_none_or_all
    cli("record", source, "--baseline", history)
    assert len(read(str(history))) == len(everything)
    assert {path.name for path in history.parent.iterdir()} <= {"history.jsonl", "history.jsonl.lock"}


def test_several_writers_and_a_reader_can_work_at_once(tmp_path):
    history, counts = write_lines(tmp_path / "history.jsonl", ordinary(3000, series="a")), set()
    sources = [write_lines(tmp_path / f"{seed}.jsonl", ordinary(100, seed=seed, series="b")) for seed in range(8)]
    singles = [write_lines(tmp_path / f"one-{seed}.jsonl", ordinary(1, seed=seed, series="c")) for seed in range(4)]
    writers = [subprocess.Popen([*CI_BENCH, "record", each, "--baseline", history]) for each in sources + singles]
    while any(writer.poll() is None for writer in writers):
        counts.add(len(read(str(history), series="b")))
    assert all(count % 100 == 0 for count in counts) and len(read(str(history))) == 3804


@pytest.mark.parametrize(
    "write", [lambda path: add(str(path), ordinary(seed=2)), lambda path: files.write_output(path, "x")]
)
def test_a_link_a_mode_and_an_owner_are_kept(tmp_path, write):
    target, link = write_lines(tmp_path / "elsewhere/target", ordinary()), tmp_path / "link"
    link.symlink_to(target)
    target.chmod(0o640)
    os.chown(target, 1234, 5678)
    before = target.read_bytes()
    write(link)
    status = target.stat()
    assert link.is_symlink() and target.read_bytes() != before
    assert (status.st_mode & 0o777, status.st_uid, status.st_gid) == (0o640, 1234, 5678)


def test_one_run_is_appended_without_a_copy(tmp_path):
    history = write_lines(tmp_path / "history.jsonl", ordinary())
    with history.open("rb") as file:
        file.read()
        add(str(history), ordinary(1, seed=2))
        assert b"run-2-0" in file.read()


def without_privileges(*arguments):
    """Root may otherwise write anywhere."""
    command = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", *CI_BENCH, *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8")


@pytest.mark.parametrize("old", ["old", "old" * 9000], ids=len)
def test_files_in_a_read_only_folder(tmp_path, old):
    history = write_lines(tmp_path / "closed/history.jsonl", ordinary())
    junit, source = history.with_name("junit.xml"), write_lines(tmp_path / "new.jsonl", ordinary(seed=2))
    junit.write_text(old, encoding="utf-8")
    Path(f"{history}.lock").touch()
    history.parent.chmod(0o555)
    assert without_privileges("check", NORMAL, "--junit", junit).returncode == 0
    assert junit.read_text(encoding="utf-8").strip().endswith("</testsuites>") and junit.read_bytes()[:1] == b"<"
    assert without_privileges("record", source, "--baseline", history).returncode == 0
    assert len(read(str(history))) == 60


def test_a_read_only_file_is_not_replaced(tmp_path):
    path, source = (write_lines(tmp_path / f"{seed}.jsonl", ordinary(seed=seed)) for seed in (1, 2))
    path.chmod(0o444)
    assert "Permission denied" in without_privileges("check", NORMAL, "--junit", path).stderr
    assert "Permission denied" in without_privileges("record", source, "--baseline", path).stderr
    assert read(str(path)) == ordinary()


@pytest.mark.parametrize(
    "script",
    [
        "{check} /dev/stdout | cat >out",
        "{{ {check} /dev/stdout; echo END; }} >>out && grep -q END out",
        "exec 7>held; ln held out; {check} /dev/fd/7",
        "mkfifo pipe; cat pipe >out & {check} pipe; wait",
        "touch out mounted; mount --bind out mounted; {check} mounted",
        "ln -s out link; {check} link",
    ],
)
def test_an_output_need_not_be_a_plain_file(tmp_path, script):
    check = f"'{sys.executable}' -m ci_bench check '{NORMAL}' --junit"
    subprocess.run(["unshare", "--mount", "sh", "-ec", script.format(check=check)], check=True, timeout=120)
    assert "</testsuites>" in (tmp_path / "out").read_text(encoding="utf-8")
