"""What /proc tells about a process."""

import sys

import pytest

from ci_bench.core.processes import Process, can_signal, current_process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def test_a_later_process_with_the_same_id_gets_no_signal():
    own = current_process()
    assert can_signal() and own.send_signal(0)
    assert not Process(own.pid, own.start - 1).send_signal(0)
