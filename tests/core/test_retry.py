import pytest

from ci_bench.core.retry import retry, waiting_at_most


def test_no_try_starts_after_the_longest_wait(monkeypatch):
    clock, tries = [0], []
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    monkeypatch.setattr("time.sleep", lambda seconds: clock.append(clock.pop() + seconds))

    def count_tries():
        def fail():
            tries.append(clock[0])
            raise OSError

        tries.clear()
        with pytest.raises(OSError):
            retry(fail, OSError, lambda error, count: 3 if count < 6 else None)
        return len(tries)

    with waiting_at_most(8):
        assert count_tries() == 3
    assert count_tries() == 6
