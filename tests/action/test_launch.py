"""action.yml's steps up to the install: which Python they take, and what they say when none will do."""

import os
import re
import shutil
import sys
from dataclasses import fields

import pytest

from ci_bench.action.inputs import ActionInputs
from ci_bench.reading.guard_records import read_records, records_folder
from tests.support.data import ACTION, NORMAL
from tests.support.runner import STEPS, Runner, could_not_judge, program, python_without

WORKING = f'exec "{sys.executable}" "$@"'
NEEDS_GLIBC = "echo \"python: /lib/libm.so.6: version 'GLIBC_2.38' not found\" >&2; exit 1"
UNUSABLE = {
    "Ubuntu 22.04": ("echo Python 3.10.12", "Python 3.10.12, older than 3.11"),
    "Python 2": ("echo Python 2.7.18 >&2", "Python 2.7.18, older than 3.11"),
    "pyenv's shim": ("printf 'pyenv: python3: command not found\\n\\nSee pyenv help\\n' >&2; exit 127", "pyenv: "),
    "the Windows store's alias": ("echo Python was not found >&2; exit 49", "Python was not found"),
    "another program": ("exit 0", "does not run"),
}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="copies an interpreter as Linux lays it out")


# Only Windows runners use bash, so its pass over every test is left to the system tests.
@pytest.fixture(params=["sh -e", pytest.param("bash --noprofile --norc -e -o pipefail", marks=pytest.mark.system)])
def runner(request, tmp_path):
    if os.name == "nt":
        pytest.skip("the stand-ins for Python are shell scripts")
    return Runner(tmp_path, request.param.split())


def test_inputs_outputs_and_the_entry_point_agree(action, guard):
    gate = STEPS["gate"]
    assert re.fullmatch(r"actions/setup-python@[0-9a-f]{40}", STEPS["python"]["uses"]) and "uses" not in gate
    past_the_launcher = [name for name in ACTION["inputs"] if name != "python"]
    assert [field.name.replace("_", "-") for field in fields(ActionInputs)] == past_the_launcher
    variables = {name: f"CI_BENCH_{name.upper().replace('-', '_')}" for name in ACTION["inputs"]}
    assert {key: value for key, value in gate["env"].items() if "inputs." in value} == {
        variable: f"${{{{ inputs.{name} }}}}" for name, variable in variables.items()
    }
    defaults = {
        variables[name]: entry.get("default", "")
        for name, entry in ACTION["inputs"].items()
        if name not in ("github-token", "matrix")
    }
    assert ActionInputs.from_environ(defaults) == ActionInputs.from_environ({})
    assert gate["env"]["CI_BENCH_SETUP_PYTHON"] == "${{ steps.python.outputs.python-path }}"
    assert {name: entry["value"] for name, entry in ACTION["outputs"].items()} == {
        name: f"${{{{ steps.gate.outputs.{name} }}}}" for name in action(session=NORMAL).outputs | guard().outputs
    }


@pytest.mark.parametrize(("script", "reason"), UNUSABLE.values(), ids=UNUSABLE)
def test_an_unusable_python_is_passed_over(runner, script, reason):
    program(runner.bin / "python3", script)
    alone = runner.step("find")
    assert alone.exit == 0 and "python-path" not in alone.outputs and reason in alone.outputs["passed-over"]
    program(runner.bin / "python3.12", WORKING)
    assert runner.step("find").outputs["python-path"] == sys.executable


@pytest.mark.parametrize(
    "pretence",
    ["sys.version_info = (3, 99, 0)", "sys.implementation.name = 'pypy'", "sysconfig.get_config_vars()[GIL] = 1"],
)
def test_a_python_that_the_wheels_do_not_fit_is_passed_over(runner, pretence):
    code = f"import runpy, sys, sysconfig; GIL = 'Py_GIL_DISABLED'; {pretence}; del sys.argv[0]; "
    code += "runpy.run_path(sys.argv[0], run_name='__main__')"
    for_the_probe = f'case "$*" in *probe.py*) shift 2; exec "{sys.executable}" -c "{code}" "$@";; esac'
    program(runner.bin / "python3", f"{for_the_probe}\n{WORKING}")
    outputs = runner.step("find").outputs
    assert "python-path" not in outputs and "wheels" in outputs["passed-over"]


@pytest.mark.parametrize("entry", ["", ".", ".venv/bin", "{workspace}/.venv/bin", "{folder}/link/.venv/bin"])
def test_a_python_in_the_checkout_is_never_run(runner, entry):
    for folder in (runner.workspace, runner.workspace / ".venv/bin"):
        program(folder / "python3", f': >"{runner.folder}/ran"; {WORKING}')
    (runner.folder / "link").symlink_to(runner.workspace)
    program(runner.bin / "python3", WORKING)
    path = f"{entry.format(workspace=runner.workspace, folder=runner.folder)}:{runner.bin}"
    assert runner.step("find", PATH=path).outputs["python-path"] == sys.executable
    assert not (runner.folder / "ran").exists()


def test_the_checkout_does_not_steer_a_version_manager(runner):
    (runner.workspace / ".python-version").touch()
    program(runner.bin / "python3", f"[ ! -e .python-version ] && {WORKING}")
    assert runner.step("find").outputs["python-path"] == sys.executable


@linux_only
def test_a_link_into_the_checkout_is_passed_over(runner):
    (runner.bin / "python3").symlink_to(python_without(runner.workspace / "python"))
    assert "in the checkout" in runner.step("find").outputs["passed-over"]


@linux_only
@pytest.mark.parametrize(("module", "reason"), [("venv", "No module named 'venv'"), ("ensurepip", "python3-pip")])
def test_a_python_that_cannot_install_leaves_it_to_setup_python(runner, module, reason):
    python = python_without(runner.folder / "usr", module)
    outputs = runner.step("find", PATH=python.parent).outputs
    assert "python-path" not in outputs and reason in outputs["passed-over"]
    program(runner.bin / "python3", WORKING)
    assert runner.step("find", PATH=f"{python.parent}:{runner.bin}").outputs["python-path"] == sys.executable


@pytest.mark.parametrize(("script", "reason"), UNUSABLE.values(), ids=UNUSABLE)
def test_a_given_python_that_is_unusable_is_not_replaced(runner, script, reason):
    program(runner.bin / "mine", script)
    done = runner.step("gate", CI_BENCH_PYTHON="mine", CI_BENCH_RUNNER_PYTHON=sys.executable)
    message = could_not_judge(done)
    assert "the input `python`" in message and reason in message and "Installing" not in done.log


def test_a_guard_that_cannot_start_lets_the_agent_go_on_and_leaves_a_record(runner):
    job = {"GITHUB_RUN_ID": "5", "GITHUB_RUN_ATTEMPT": "2", "GITHUB_JOB": "agent"}
    (runner.bin / "mkdir").symlink_to(shutil.which("mkdir"))
    (runner.bin / "touch").symlink_to(shutil.which("touch"))
    could_not_judge(runner.step("gate", CI_BENCH_MODE=" Guard", **job), "warning")
    [record] = read_records(records_folder({"RUNNER_TEMP": str(runner.temp), **job})).values()
    assert record.ended_at is None


def test_a_failure_to_start_does_not_fail_a_cancelled_jobs_step(runner):
    assert STEPS["gate"]["env"]["CI_BENCH_JOB_STATUS"] == "${{ job.status }}"
    could_not_judge(runner.step("gate", CI_BENCH_JOB_STATUS="cancelled"), "warning")


@pytest.mark.parametrize(("on_error", "level"), [("", "error"), ("fail", "error"), (" WaRn\n", "warning")])
def test_every_failure_to_start_follows_on_error(runner, on_error, level):
    def message(**environ):
        return could_not_judge(runner.step("gate", CI_BENCH_ON_ERROR=on_error, **environ), level)

    assert "not found" in message(CI_BENCH_PYTHON="nowhere\n::error::a second line")
    assert re.search("no Python.*setup-python failed.*Install Python 3.11", message())
    broken = program(runner.folder / "tools/bin/python", NEEDS_GLIBC)
    both = message(CI_BENCH_SETUP_PYTHON=broken, CI_BENCH_PASSED_OVER="python3 is old")
    assert "GLIBC_2.38" in both and "python3 is old" in both
    shutil.rmtree(runner.temp)
    runner.temp.touch()
    assert "temporary folder" in message(CI_BENCH_PYTHON=sys.executable)


def test_setup_pythons_build_is_shown_its_library(runner):
    script = 'case $LD_LIBRARY_PATH in */tools/bin/../lib:/own) echo "Python 3.13.1 $*" ;; *) exit 127 ;; esac'
    python = program(runner.folder / "tools/bin/python", script)
    done = runner.step("gate", CI_BENCH_SETUP_PYTHON=python, LD_LIBRARY_PATH="/own")
    assert done.exit == 0 and "launch.py" in done.log


def test_a_shims_warning_does_not_count_against_its_python(runner):
    program(runner.bin / "python3", f"echo 'bash: warning: setlocale' >&2; {WORKING}")
    assert runner.step("find").outputs["python-path"] == sys.executable
