"""The package, installed as users install it and run outside the checkout."""

import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement

from tests.support.data import HISTORY, LOOPING, NORMAL, ROOT
from tests.support.github import commit_all

pytestmark = pytest.mark.system


@pytest.mark.parametrize("lock", ["action.txt", "postgres.txt"])
def test_the_system_tests_run_on_the_versions_that_the_action_installs(lock):
    lines = (ROOT / "requirements" / lock).read_text(encoding="utf-8").splitlines()
    pins = [Requirement(line.rstrip("\\ ")) for line in lines if "==" in line]
    pinned = {pin.name: str(pin.specifier) for pin in pins if not pin.marker or pin.marker.evaluate()}
    assert pinned and {name: f"=={version(name)}" for name in pinned} == pinned


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_judges(cache_folder, tmp_path, source):
    copy = tmp_path / "copy"
    shutil.copytree(ROOT / "ci_bench", copy / "ci_bench", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    offline = ["--quiet", "--no-index", f"--find-links={cache_folder / 'wheels'}"]
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "pip", "wheel", *offline, "--no-deps", copy], check=True)
        [target] = tmp_path.glob("*.whl")
    else:
        commit_all(copy)
        target = f"git+{copy.as_uri()}"
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    subprocess.run(["venv/bin/pip", "install", *offline, "--no-compile", target], check=True)
    shutil.rmtree(copy)

    check = ["venv/bin/ci-bench", "check", "--baseline", HISTORY, "--series", "review"]
    assert [subprocess.call([*check, session]) for session in (NORMAL, LOOPING)] == [0, 1]
    assert list(tmp_path.glob("venv/lib/*/site-packages/ci_bench/spend/page/page.html"))
