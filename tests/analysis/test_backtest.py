"""`backtest`."""

from tests.support.data import write_lines
from tests.support.work import OPUS, series, then, work


def test_backtest_shows_what_the_setup_check_would_have_found(cli, tmp_path):
    later = [*[work(lost=1, agent_version="2.2.0")] * 5, *[work()] * 25, *[work(model=OPUS)] * 4]
    write_lines(tmp_path / ".ci-bench/history.jsonl", then(series(spread=0.6), *later))
    methods = cli("backtest", "--json").json["series"][0]["methods"]
    found = [
        (each["kind"], each["id"], each["runs"], each["status"])
        for each in methods["log"]["setup"]
        if each["kind"] != "step"
    ]
    assert found == [("cache", "then-40", 5, "fail"), ("price", "then-70", 4, "fail")]
    assert {"then-70", "then-71", "then-72"} <= set(methods["log"]["failed"]) and "then-73" in methods["log"]["warned"]
    assert "fail" not in [each["status"] for each in methods["classic"]["setup"]]
    assert "from `2.1.1` to `2.2.0`" in cli("backtest").out
