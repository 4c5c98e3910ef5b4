"""The shape that docs/contributing.md describes."""

import ast
import re
import subprocess
import sys

from tests.support.data import NORMAL, ROOT

PACKAGE = ROOT / "ci_bench"
# A module may import from its own package, and from the lines above its own.
LAYERS = """
    __version__ errors progress size_limits
    text http_client
    model
    config
    history judging
    readers summaries diffs
    measuring
    guarding
    render
    github
    workflows
    cli action
    __init__ __main__
"""


def modules():
    """Each module's path, its place at the package's top, and its source."""
    for path in PACKAGE.rglob("*.py"):
        yield path, path.relative_to(PACKAGE).parts[0].removesuffix(".py"), path.read_text(encoding="utf-8")


def imported_from_the_package(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("ci_bench"):
            yield from node.module.split(".")[1:2] or [each.name for each in node.names]


def test_at_most_six_modules_lie_at_the_top():
    assert 0 < len(list(PACKAGE.glob("*.py"))) <= 6


def test_no_import_runs_against_the_data_flow():
    level = {name: index for index, line in enumerate(LAYERS.splitlines()) for name in line.split()}
    for path, own, source in modules():
        for other in imported_from_the_package(source):
            assert other == own or level[other] < level[own], (path, other)


def test_only_the_doors_read_the_environment_and_they_do_not_judge():
    for path, own, source in modules():
        if own in ("cli", "action"):
            assert "judging" not in imported_from_the_package(source), path
        else:
            assert "os.environ" not in source, path


def test_judging_has_no_clock_and_makes_no_sentences():
    for path, own, source in modules():
        if own == "judging":
            assert ".now(" not in source and "text" not in imported_from_the_package(source), path


def test_measuring_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "ci_bench", "measure", "--json", NORMAL]
    imported = set(
        re.findall(r"(?m)\| +(\w+)$", subprocess.run(command, capture_output=True, text=True, check=True).stderr)
    )
    assert "click" in imported and not imported & {"numpy", "httpx", "genai_prices", "rich", "yaml"}
