import statistics

import pytest

from ci_bench.analysis.stats import TraceStatsError, field_stats, load_jsonl, multi_field_stats
from tests.support.data import write_lines


@pytest.fixture
def trace(tmp_path):
    events = [
        {
            "kind": "llm" if n % 2 else "tool",
            "lane": "ab"[n > 6],
            "ms": n * 10_000,
            "usage": {"cost": n / 10**7},
            "ok": n < 3,
        }
        for n in range(1, 11)
    ]
    return write_lines(tmp_path / "trace.jsonl", events)


def test_three_lines_a_field_in_plain_decimals(cli, trace):
    assert cli("stats", trace, "ms", "usage.cost", "nothing", "ms").out.splitlines() == [
        "ms:",
        "  n=10 total=550000.0",
        "  mean=55000.0 stddev=30276.503541",
        "  min=10000.0 p50=50000.0 p90=90000.0 p95=100000.0 p99=100000.0 max=100000.0",
        "usage.cost:",
        "  n=10 total=0.0000055",
        "  mean=0.00000055 stddev=0.0000003028",
        "  min=0.0000001 p50=0.0000005 p90=0.0000009 p95=0.000001 p99=0.000001 max=0.000001",
        "nothing: no values found",
    ]


def test_json_and_the_linear_method(cli, trace):
    stats = cli("stats", trace, "ms", "nothing", "--json", "--method", "linear").json
    assert list(stats["ms"]) == ["n", "total", "mean", "stddev", "min", "p50", "p90", "p95", "p99", "max"]
    assert (stats["ms"]["p50"], stats["ms"]["p90"]) == pytest.approx((55_000, 91_000))
    assert (stats["nothing"]["n"], stats["nothing"]["mean"]) == (0, None)


@pytest.mark.parametrize(
    ("options", "n"),
    [
        (["--kind", "llm"], 5),
        (["--kind", "llm", "--lane", "b"], 2),
        (["--where", "ok=true"], 2),
        (["--where", "ms=1e4"], 1),
        (["--lane", "z"], 0),
    ],
)
def test_filters(cli, trace, options, n):
    assert cli("stats", trace, "ms", "--json", *options).json["ms"]["n"] == n


def test_groups_and_histogram(cli, trace):
    groups = cli("stats", trace, "ms", "--by", "lane", "--json").json
    assert {lane: stats["ms"]["total"] for lane, stats in groups.items()} == {"a": 210_000, "b": 340_000}
    drawn = cli("stats", trace, "ms", "--by", "lane", "--histogram").out
    assert sum(int(line.split()[-1]) for line in drawn.splitlines() if " | " in line) == 10


def test_what_counts_as_a_number():
    values = [3, "12", " 1e3 ", -1, True, None, "nan", float("inf"), "12ms", "1,000", [1], 10**400]
    stats = field_stats([*({"x": value} for value in values), {}], "x")
    assert (stats.field, stats.count, stats.total, stats.minimum, stats.maximum) == ("x", 4, 1014, -1, 1000)
    assert stats.stddev == pytest.approx(statistics.stdev([3, 12, 1000, -1]))


def test_python_api(trace):
    stats = multi_field_stats(iter(load_jsonl(trace)), ["ms", "nothing"])
    assert (stats["ms"].p95, stats["nothing"].count, stats["nothing"].mean) == (100_000, 0, 0)
    assert field_stats([{"a.b": 1, "a": {"b": 2}}], "a.b").total == 1


def test_a_bad_line_is_named(cli, tmp_path):
    (tmp_path / "bad.jsonl").write_bytes(b'\xef\xbb\xbf{"x": 1}\r\n\r\n{"x": }\n')
    assert "bad.jsonl, line 3, column 7" in cli("stats", "bad.jsonl", "x", status=2).err
    with pytest.raises(TraceStatsError, match="cannot be read"):
        load_jsonl(tmp_path)
