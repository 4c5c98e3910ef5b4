import pytest

from ci_bench.reading.measure import measure
from tests.support.data import read_lines

CLEAN = "cost_usd,total_tokens,started_at\n0.42,1200,2026-12-01\n1234.5,2500000,2026-12-24\n"


@pytest.fixture
def table(tmp_path):
    def save(text):
        (tmp_path / "runs.csv").write_text(text, encoding="utf-8", newline="")
        return tmp_path / "runs.csv"

    return save


def test_a_clean_table(table):
    figures = [(run.cost_usd, run.total_tokens, run.started_at.day) for run in measure(table(CLEAN))]
    assert figures == [(0.42, 1200, 1), (1234.5, 2500000, 24)]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "Agent runs, December\n\n,,\n" + CLEAN.replace("\n", "\n,,\n") + "Total,2501200,\nExported by finance\n",
        "sep=;\nCost (USD);Total Tokens;Started At\n0,42;1.200;01.12.2026\n1.234,50 $;2.500.000;24.12.2026\n",
        'COST_USD,TOTAL-TOKENS,Date,Remark\n$0.42,"1,200",12/1/2026,"two\nlines"\n"$1,234.50",2.5E+06,12/24/2026,\n',
        "cost,tokens,date\n.42,1 200,01/12/26\nUSD 1234.50,2500000.0,24/12/26\n",
        'cost_usd,total_tokens,started_at\n0.42,1200,"Dec 1, 2026"\n1234.5,2500000,24-Dec-2026 12:00 AM\n',
        "cost_usd,total_tokens,started_at\n0.42,1200,46357\n1234.5,2500000,2026/12/24\n",
    ],
)
def test_as_spreadsheets_save_it(table, text):
    clean = measure(table(CLEAN))
    assert measure(table(text)) == clean


@pytest.mark.parametrize("written", ["1796083200", "1796083200.0", "1796083200000", "001796083200"])
def test_a_unix_time_in_seconds_or_milliseconds(table, written):
    [run] = measure(table(f"cost_usd,started_at\n0.42,{written}\n"))
    assert run.started_at.isoformat() == "2026-12-01T00:00:00+00:00"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,cost_usd\na,1\nb,cheap\n", "line 3, column 2 (`cost_usd`): `cheap` is not a number"),
        ("id,cost_usd\na,NaN\n", "line 2, column 2"),
        ("id,cost_usd\na,(0.42)\n", "line 2, column 2"),
        ("id,cost_usd\na,€0.42\n", "line 2, column 2"),
        ("id;cost_usd\na;1,234\n", "decimal mark or a thousands separator"),
        ("id,cost_usd\na,0,42\n", "more cells than the header"),
        ("cost_usd,date\n1,01/02/2026\n", "day-first or month-first"),
        ("cost_usd,date\n1,26-12-20\n", "start or end with its year"),
        ("id,total_tokens\na,120.000\n", "thousands separator"),
        ('cost_usd,remark\n1,"oops\n2,fine\n', "stray quote"),
        ("cost_usd,date\n1,March\n", "is not a date"),
        ("cost_usd,Cost USD\n1,2\n", "two columns"),
        ("cost_usd,outcome\n1,fine\n", "is not one of ok"),
        ('id,cost_usd\n"a,1\nb,2\n', "quote"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(table, cli, text, message):
    said = cli("record", table(text), status=2).err
    assert "runs.csv" in said and message in said


def test_importing_twice_adds_nothing_and_equal_rows_both_count(table, cli, tmp_path):
    assert cli("record", table("cost_usd\n1\n1\n2\n"), "--json").json["added"] == 3
    assert cli("record", table("cost_usd\n3\n1\n1\n2\n"), "--json").json["added"] == 1
    assert len(read_lines(tmp_path / ".ci-bench/history.jsonl")) == 4


def test_blank_and_zero_are_not_recorded(table):
    runs = measure(table("id,cost_usd,tool_calls\na,0,0\nb,N/A,\nc,,\n"))
    assert [(run.cost_usd, run.tool_calls) for run in runs] == [(None, 0), (None, None), (None, None)]


def test_a_table_is_read_only(table, cli):
    path = table(CLEAN)
    assert "read-only" in cli("record", path, "--baseline", path, status=2).err
    assert path.read_text(encoding="utf-8") == CLEAN


@pytest.mark.parametrize("footer", ["Total,0.9,100%", "Total cost,0.9,", "Avg,0.45,\nMax,0.5,", ",0.9,"])
def test_rows_of_totals_are_no_runs(table, footer):
    assert [run.task for run in measure(table(f"task,cost_usd,share\nsum,0.4,44%\nb,0.5,56%\n{footer}\n"))] == [
        "sum",
        "b",
    ]


def test_a_count_has_no_decimals(table):
    assert measure(table("cost_usd;total_tokens;duration_ms\n0.42;120.500;1.250\n"))[0].total_tokens == 120_500
