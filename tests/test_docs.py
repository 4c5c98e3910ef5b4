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
from tests.support.github import git
from tests.support.manual import PAGES, blocks, commands

YOUR_HISTORY = "https://github.com/ORG/REPO.git"
START_AN_AGENT = ("guard", "trial")  # tests/system/test_guides.py runs these


@pytest.fixture
def clone(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copy(ROOT / "thresholds.yaml", tmp_path)


@pytest.mark.parametrize("page", [str(path.relative_to(ROOT)) for path in PAGES if commands(path)])
def test_the_commands_run_and_print_what_the_page_shows(page, cli, clone, past, snapshot, monkeypatch, tmp_path):
    git("init", "--bare", "--quiet", "yours.git")
    git("config", "--global", f"url.{(tmp_path / 'yours.git').as_uri()}.insteadOf", YOUR_HISTORY)
    if YOUR_HISTORY in "".join(line for line, _ in commands(page)):
        cli("record", "examples/team.csv", "--baseline", f"git+{YOUR_HISTORY}#ci-bench-data")

    for line, output in commands(page):
        program, *arguments = shlex.split(line)
        if program == "export":
            monkeypatch.setenv(*arguments[0].split("=", 1))
        elif arguments[0] not in START_AN_AGENT:
            is_outlier = arguments[:2] == ["check", "examples/looping.jsonl"]
            done = cli(*arguments, status=int(is_outlier))
            assert program == "ci-bench" and done.out and done.out == (output or done.out)


def test_every_command_has_an_example(cli):
    shown = {line.split()[1] for page in PAGES for line, _ in commands(page) if line.startswith("ci-bench ")}
    assert shown == set(re.findall(r"(?m)^  ([a-z]+)  ", cli("--help").out))


def test_the_guide_shows_a_real_comment():
    comment = (ROOT / "tests/snapshots/comments/loop.md").read_text(encoding="utf-8").partition("\n\n<details>")[0]
    assert "\n".join(f"> {line}".strip() for line in comment.splitlines()) in PAGES[ROOT / "docs/guides/get-started.md"]


def test_the_python_and_the_step_log_work(clone, tmp_path):
    for block in blocks("python"):
        exec(block, {})
    (tmp_path / "steps.jsonl").write_text(blocks("json")[0], encoding="utf-8")
    assert [(run.total_tokens, run.tool_calls) for run in measure("steps.jsonl")] == [(1500, 1)]


def test_the_yaml_loads_and_uses_only_inputs_that_exist():
    steps = [step for block in blocks("yaml") if block.startswith("- ") for step in yaml.safe_load(block)]
    workflows = [path.read_text(encoding="utf-8") for path in ROOT.glob("examples/workflows/*.yml")]
    workflows.append(blocks("yaml", "README.md")[0])
    for text in workflows:
        steps += [step for job in yaml.safe_load(text)["jobs"].values() for step in job["steps"]]
    ours = [step for step in steps if "ci-bench" in step.get("uses", "")]
    assert len(ours) > 5 and all(set(step["with"]) <= set(ACTION["inputs"]) for step in ours)
    for block in blocks("yaml"):
        if block.startswith("run: "):
            assert parse_yaml(block.encode(), "trial.yaml", TrialFile, InputError).tasks
        else:
            assert block.startswith("- ") or block in workflows or thresholds(block) != thresholds("")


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
