"""Standard output that a caller has replaced."""

from ci_bench.core.streams import run_with_safe_streams


def test_a_callers_own_stream_is_kept(capsys):
    assert run_with_safe_streams(lambda: print("written") or 0) == 0
    assert capsys.readouterr().out == "written\n"
