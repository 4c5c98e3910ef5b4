import json
import re

import jsonschema
import pytest
import yaml

from ci_bench.config.thresholds import MetricRule, Thresholds
from ci_bench.github import load_thresholds
from tests.support.data import NORMAL, ROOT, thresholds

SHIPPED = (ROOT / "thresholds.yaml").read_text(encoding="utf-8")


def uncommented(*sections):
    return re.sub(
        rf"(?m)^# ({'|'.join(sections)}):.*\n(#   .*\n)*", lambda found: re.sub(r"(?m)^# ", "", found[0]), SHIPPED
    )


def test_the_shipped_file_shows_the_built_in_values():
    assert load_thresholds(ROOT / "thresholds.yaml").rules() == Thresholds().rules()
    shown = thresholds(uncommented("metrics", "setup"))
    assert shown.rules() == Thresholds().rules()
    assert all(len(settings.given()) == 4 for settings in shown.metrics.values()) and len(shown.metrics) == 4


def test_changing_the_method_alone_gives_its_defaults():
    rules = thresholds(SHIPPED.replace("\nmethod: log", "\nmethod: classic")).rules()
    assert set(rules.metrics.values()) == {MetricRule(warn_z=None, fail_z=2)}


def test_the_schema_takes_the_shipped_examples_and_refuses_a_typo():
    text, schema = (
        uncommented("metrics", "setup", "series", "prices", "fields"),
        json.loads((ROOT / "thresholds.schema.json").read_bytes()),
    )
    assert thresholds(text).rules("nightly/a").metrics["cost_usd"].max == 25
    jsonschema.validate(json.loads(json.dumps(yaml.safe_load(text), default=str)), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"metrics": {"cost": {}}}, schema)


def test_overrides_build_on_each_other_and_the_exact_name_wins():
    settings = thresholds(
        """
        metrics: {cost_usd: {max: 1, warn_z: null}, complexity: null, duration_ms: {max: 9}}
        series:
          nightly/big: {metrics: {cost_usd: {max: 30}}}
          nightly/*: {strict: true, metrics: {cost_usd: {max: 25, fail_z: 4}}}
        """
    )
    assert list(settings.rules("x").metrics) == ["cost_usd", "total_tokens", "tool_calls", "duration_ms"]
    assert settings.rules("x").metrics["cost_usd"] == MetricRule(None, 3, 0.01, 1)
    assert settings.rules("nightly/big").metrics["cost_usd"] == MetricRule(None, 4, 0.01, 30)
    assert settings.rules("nightly/big").strict and not settings.rules("x").strict


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffmethod: classic\r\nmetrics:\r\n\r\n  cost_usd: {max: 2.5}\r\nbaseline: {since: 2026-12-24}\r\n",
        "Method: Classic\nMetrics: {Cost-USD: {Max: $2.50}}\nBaseline: {Since: 24.12.2026}\nseries:\n",
        "method: classic\nmetrics:\n  cost_usd:\n    <<: {max: 9}\n    max: 2,5\nbaseline: {since: 'Dec 24, 2026'}",
        "method: classic\nmetrics: {cost_usd: {max: 25e-1}}\nbaseline: {since: 2026-12-24T01:00:00+01:00}",
    ],
)
def test_as_people_type_it(text):
    assert thresholds(text) == thresholds(
        "{method: classic, metrics: {cost_usd: {max: 2.5}}, baseline: {since: 2026-12-24}}"
    )


BOMB = "a: &a [x, x, x, x, x, x, x, x]\n" + "".join(
    f"{name}: &{name} [{', '.join([f'*{last}'] * 9)}]\n" for last, name in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("strict: true\nmetrcs: {}", "line 2: unknown key `metrcs`; did you mean `metrics`?"),
        ("metrics: {cost: {}}", "did you mean `cost_usd`?"),
        ("series: {a: {baseline: {min_run: 3}}}", "`series.a.baseline.min_run`; did you mean `min_runs`?"),
        ("metrics: {cost_usd: {fail_z: high}}", "`metrics.cost_usd.fail_z`: `high` is not a number"),
        ("metrics: {cost_usd: {max: .nan}}", "is not a number"),
        ("metrics: {cost_usd: {max: NaN}}", "finite"),
        ("metrics: {cost_usd: {max: true}}", "is not a number"),
        ("metrics: {cost_usd: {fail_z: -1}}", "finite number from 0"),
        ("metrics: {total_tokens: {max: 500.000}}", "thousands separator"),
        ("metrics: {total_tokens: {max: 500,000}}", "without a comma"),
        ("metrics: {cost_usd: 5}", "must be a mapping"),
        ("baseline: {last: 2.5}", "baseline.last"),
        ("baseline: {since: 01/02/2026}", "day-first"),
        ("setup: {warn_ratio: 0.2}", "`setup.warn_ratio`: `0.2` is not allowed here"),
        ("setup: {paths: [**/a.md]}", "put quotes around"),
        ("setup: {paths: {a: b}}", "must be a single value"),
        ("method: median", "is not one of classic, log"),
        ("strict: maybe", "neither true nor false"),
        ("prices: {m: {input: 1}}", "`prices.m` lacks `output`"),
        ("strict: true\nstrict: false", "given twice"),
        ("- a", "must be a mapping"),
        ("baseline:\n\tlast: 5", "tabs"),
        ("a: &a {<<: *a}", "limit"),
        pytest.param(BOMB, "limit", id="aliases"),
        pytest.param("[" * 5000, "limit", id="nesting"),
        pytest.param("#" * 300_000, "limit", id="size"),
    ],
)
def test_a_wrong_file_is_one_message(cli, tmp_path, text, message):
    (tmp_path / "thresholds.yaml").write_text(text, encoding="utf-8")
    said = cli("check", NORMAL, status=2).err
    assert "thresholds.yaml" in said and message in said and len(said.splitlines()) == 1


def test_a_named_file_must_exist(cli):
    assert "typo.yaml" in cli("check", NORMAL, "--thresholds", "typo.yaml", status=2).err


def test_a_metric_whose_lines_are_commented_out_stays_on():
    assert thresholds("metrics:\n  cost_usd:\n    # max: 5\n").rules() == Thresholds().rules()


def test_a_count_may_have_thousands_separators():
    assert thresholds("metrics:\n  total_tokens:\n    max: 500,000").rules().metrics["total_tokens"].max == 500_000


def test_a_baseline_that_can_never_fill_is_pointed_out(cli, tmp_path):
    (tmp_path / "thresholds.yaml").write_text("series: {a: {baseline: {last: 5}}}", encoding="utf-8")
    assert "never finish learning" in cli("check", NORMAL).err


def test_setup_paths_add_up_and_one_needs_no_brackets():
    settings = thresholds("setup: {paths: a/**}\nseries: {x: {setup: {paths: [b, c]}}}")
    assert (settings.rules("x").setup.paths, settings.rules("y").setup.paths) == (("a/**", "b", "c"), ("a/**",))
