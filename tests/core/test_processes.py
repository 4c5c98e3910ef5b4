"""What /proc tells about a process."""

import os
import sys

import pytest

from ci_bench.core.processes import Process, can_signal, current_process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def test_only_the_files_that_a_process_has_locked_are_its_own(tmp_path):
    own, locked, unlocked = current_process(), tmp_path / "locked", tmp_path / "only open"
    paths = [locked, unlocked, tmp_path / "missing"]
    with locked.open("wb") as file, unlocked.open("wb"):
        os.lockf(file.fileno(), os.F_LOCK, 0)
        assert own.files_locked(paths) == [locked]
        assert Process(own.pid + 1, own.start).files_locked(paths) == []
    assert own.files_locked(paths) == []


def test_a_later_process_with_the_same_id_gets_no_signal():
    own = current_process()
    assert can_signal() and own.send_signal(0)
    assert not Process(own.pid, own.start - 1).send_signal(0)
