"""The rules of docs/contributing.md that import-linter cannot express."""

import re
import subprocess
import sys

from tests.support.data import NORMAL, ROOT

PACKAGE = ROOT / "ci_bench"


def test_only_the_entry_points_lie_at_the_top():
    assert {path.name for path in PACKAGE.glob("*.py")} == {"__init__.py", "__main__.py"}


def test_only_the_command_line_and_the_action_read_the_environment():
    readers = {
        path.relative_to(PACKAGE).parts[0]
        for path in PACKAGE.rglob("*.py")
        if "os.environ" in path.read_text(encoding="utf-8")
    }
    assert readers == {"cli", "action"}


def test_measuring_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "ci_bench", "measure", "--json", NORMAL]
    imported = set(
        re.findall(r"(?m)\| +(\w+)$", subprocess.run(command, capture_output=True, text=True, check=True).stderr)
    )
    assert "click" in imported and not imported & {"numpy", "httpx", "genai_prices", "rich", "yaml"}


def test_a_reader_is_loaded_only_when_its_format_appears():
    program = f"import sys, ci_bench; ci_bench.measure({str(NORMAL)!r}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    readers = set(re.findall(r"ci_bench\.(?:agents\.\w+|reading\.otel)\.\w+", loaded))
    assert readers == {f"ci_bench.agents.claude.{name}" for name in ("stream", "messages", "model_totals")}
