"""The scripts of the workflow that proposes a new price table, with real uv and git, and a stand-in for gh."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support.data import ROOT
from tests.support.github import commit_all, git
from tests.support.runner import Runner, program
from tests.system.index import Index

pytestmark = pytest.mark.system
PROJECT = '[project]\nname = "p"\nversion = "1"\ndependencies = ["genai-prices>=0.4,<0.5", "other"]\n'
PROJECT += "optional-dependencies = {otlp = []}\n"
DATA = """
from decimal import Decimal
from types import SimpleNamespace as Item
models = [Item(id=name, prices=Item(input_mtok=Decimal(price))) for name, price in {}.items()]
providers = [Item(id="acme", models=models)]
"""
GH = """echo "$*" >>"$HOME/gh-calls"
case $2 in
  list) [ ! -e "$HOME/gh-body" ] || echo 7 ;;
  *) cat >"$HOME/gh-body" ;;
esac"""


@pytest.fixture
def release(tmp_path):
    (tmp_path / "wheels").mkdir()

    def publish(version, name="genai_prices", **prices):
        with zipfile.ZipFile(tmp_path / f"wheels/{name}-{version}-py3-none-any.whl", "w") as wheel:
            about = f"{name}-{version}.dist-info"
            wheel.writestr(f"{name}/__init__.py", "")
            wheel.writestr(f"{name}/data.py", DATA.format(prices))
            wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
            wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{about}/RECORD", "")

    return publish


@pytest.fixture
def runner(tmp_path, cache_folder, release):
    """Its workspace is a repository that pins genai-prices 0.4.0."""
    runner = Runner(tmp_path)
    with zipfile.ZipFile(next(cache_folder.glob("wheels/uv-*.whl"))) as wheel:
        (runner.bin / "uv").write_bytes(wheel.read(next(name for name in wheel.namelist() if name.endswith("/uv"))))
    (runner.bin / "uv").chmod(0o755)
    program(runner.bin / "gh", GH)
    shutil.copytree(ROOT / "scripts", runner.workspace / "scripts")
    (runner.workspace / "pyproject.toml").write_text(PROJECT, encoding="utf-8")
    (runner.workspace / "requirements").mkdir()
    release("0.4.0", same="1", raised="3", gone="2")
    release("1", "other")
    with Index(tmp_path / "wheels").serving() as port:
        runner.environ |= {"UV_DEFAULT_INDEX": f"http://127.0.0.1:{port}/simple", "UV_NO_CACHE": 1}
        runner.environ["PATH"] = f"{runner.bin}:{os.environ['PATH']}"
        assert runner.run(["bash", "scripts/lock.sh", "genai-prices"]).exit == 0
        commit_all(runner.workspace)
        yield runner


def update(runner):
    done = runner.run([sys.executable, "scripts/update_prices.py"])
    assert done.exit == 0, done.log
    return done


def test_only_a_release_in_the_range_moves_the_pin(runner, release):
    release("2", "other")
    unchanged = update(runner)
    assert (unchanged.outputs, unchanged.annotations) == ({}, [])

    release("0.5.0")
    outside = update(runner)
    assert outside.outputs == {} and "0.5.0 is out" in outside.annotations[0][1]
    assert not git("-C", runner.workspace, "status", "--porcelain")

    release("0.4.1", same="1.0", raised="3.75", new="10")
    lock, body = update(runner).outputs.values()
    assert "genai-prices==0.4.1 \\\n    --hash=sha256:" in lock and "other==1 " in lock and "127.0.0.1" not in lock
    assert "from 0.4.0 to 0.4.1" in body and "0.5.0 is out" in body and "acme/same" not in body
    assert "### Changed (1)\n- `acme/raised`: `input_mtok: 3 → 3.75`" in body
    assert "### Removed (1)\n- `acme/gone`" in body and "### Added (1)\n- `acme/new`: `input_mtok: 10`" in body


def test_one_pull_request_is_kept_up_to_date(runner, release, tmp_path):
    git("init", "--bare", tmp_path / "origin")
    git("-C", runner.workspace, "remote", "add", "origin", (tmp_path / "origin").as_uri())
    git("-C", runner.workspace, "tag", "start")

    def week(day):
        outputs = update(runner).outputs
        git("-C", runner.workspace, "checkout", "--", ".")  # the second job has its own checkout
        variables = {"LOCK": outputs["lock"], "BODY": outputs["body"], "GIT_COMMITTER_DATE": f"2027-01-{day}T00:00:00Z"}
        done = runner.run(["bash", "scripts/propose_prices.sh"], **variables)
        assert done.exit == 0, done.log
        git("-C", runner.workspace, "reset", "--hard", "start")
        return git("-C", tmp_path / "origin", "log", "--format=%s %H", "update-prices").splitlines()

    release("0.4.1", raised="4")
    first = week(11)
    assert week(18) == first
    release("0.4.2", raised="5")
    latest, base = week(25)
    assert "genai-prices 0.4.2" in latest and base == first[1]
    assert "3 → 5" in (tmp_path / "gh-body").read_text(encoding="utf-8")
    calls = [line.split()[1] for line in (tmp_path / "gh-calls").read_text(encoding="utf-8").splitlines()]
    assert calls == ["list", "create", "list", "edit", "list", "edit"]


def test_the_real_table_is_read_and_a_long_list_fits(tmp_path):
    table = json.loads(subprocess.check_output([sys.executable, ROOT / "scripts/price_table.py", tmp_path]))
    assert table["anthropic/claude-sonnet-4-6"]["input_mtok"] == "3 / 6 above 200000"
    assert table["anthropic/claude-sonnet-4-6"]["input_mtok, start_date 2026-03-13"] == "3"
    body = "\n".join(runpy.run_path(str(ROOT / "scripts/update_prices.py"))["describe"]({}, table))
    assert len(body.encode()) < 65_000 and "anthropic/claude-sonnet-4-6" in body and body.endswith(" more")
