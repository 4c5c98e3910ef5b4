"""The manual's commands, YAML, links and tables."""

import re
import runpy
import shlex
import shutil

import pytest
import yaml

from ci_bench.compare.trial_file import TrialFile
from ci_bench.config.loading import parse_yaml
from ci_bench.core.errors import InputError
from ci_bench.core.run import Run
from ci_bench.reading.file_parser import AGENT_FORMATS
from ci_bench.reading.measure import measure
from tests.support.data import ACTION, ROOT, thresholds

PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in (
        ROOT / "README.md",
        ROOT / "CHANGELOG.md",
        ROOT / "examples/README.md",
        ROOT / "tests/released/README.md",
        *sorted(ROOT.glob("docs/*.md")),
    )
}


def blocks(language):
    found = [block for text in PAGES.values() for block in re.findall(rf"(?s)```{language}\n(.*?)```", text)]
    assert found
    return found


@pytest.fixture
def clone(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copy(ROOT / "thresholds.yaml", tmp_path)


def test_the_commands_run(cli, clone):
    commands = [
        shlex.split(line)[1:] for block in blocks("sh") for line in block.splitlines() if line.startswith("ci-bench ")
    ]
    tested_elsewhere = {"guard", "trial", "import"}  # they need a namespace, or GitHub
    assert {words[0] for words in commands} | tested_elsewhere == set(
        re.findall(r"(?m)^  ([a-z]+)  ", cli("--help").out)
    )
    for words in commands:
        assert cli(*words).out


def test_the_python_and_the_step_log_work(clone, tmp_path):
    for block in blocks("python"):
        exec(block, {})
    (tmp_path / "steps.jsonl").write_text(blocks("json")[0], encoding="utf-8")
    assert [(run.total_tokens, run.tool_calls) for run in measure("steps.jsonl")] == [(1500, 1)]


def test_the_yaml_loads_and_uses_only_inputs_that_exist():
    steps = [step for block in blocks("yaml") if block.startswith("- ") for step in yaml.safe_load(block)]
    for path in ROOT.glob("examples/workflows/*.yml"):
        steps += [step for job in yaml.safe_load(path.read_bytes())["jobs"].values() for step in job["steps"]]
    ours = [step for step in steps if "ci-bench" in step.get("uses", "")]
    assert len(ours) > 5 and all(set(step["with"]) <= set(ACTION["inputs"]) for step in ours)
    for block in blocks("yaml"):
        if block.startswith("run: "):
            assert parse_yaml(block.encode(), "trial.yaml", TrialFile, InputError).tasks
        else:
            assert block.startswith("- ") or thresholds(block) != thresholds("")


def test_generated_files_are_current():
    for path, text in runpy.run_path(str(ROOT / "scripts/generate.py"))["generated_files"]().items():
        assert path.read_text(encoding="utf-8") == text, "run scripts/generate.py"


def test_every_field_and_format_is_described():
    assert all(f"`{name}`" in PAGES[ROOT / "docs/history.md"] for name in Run.__struct_fields__)
    assert all(
        f"`{name}`" in PAGES[ROOT / "docs/sources.md"]
        for name in [*(format.name for format in AGENT_FORMATS), "runs", "steps", "csv"]
    )


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r'(?:\]\(|src=")(?!https:)([^)#"]*)#?([^)"]*)', text):
            path = (page.parent / target).resolve() if target else page
            headings = re.findall(r"(?m)^#+ (.*)", PAGES.get(path, ""))
            assert path.exists(), (page, target)
            assert anchor in ["", *(re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings)], (
                page,
                anchor,
            )
