"""The Action from a bare runner to its first output: under act, and against a company's index on loopback."""

import shutil
import sys

import pytest

from tests.support.data import NORMAL
from tests.support.github import pull
from tests.support.runner import Runner, copy_of_the_action, could_not_judge, program, python_without
from tests.system.act import job, step
from tests.system.index import BEHIND_THE_PROXY, PASSWORD, Index, make_certificates, proxy_to

pytestmark = pytest.mark.system
COST = "0.100302"


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    make_certificates(folder)
    return folder


@pytest.fixture
def index(cache_folder, certificates):
    return Index(cache_folder / "wheels", certificates)


@pytest.fixture
def runner(tmp_path):
    runner = Runner(tmp_path)
    del runner.environ["PIP_NO_INDEX"]
    runner.environ |= {"CI_BENCH_MODE": "measure", "CI_BENCH_SESSION": NORMAL}
    return runner


def configure(runner, port, host="127.0.0.1", **settings):
    """The empty lists undo what the machine's own pip.conf may say."""
    settings = {"index-url": f"https://{host}:{port}/simple", "extra-index-url": "", "find-links": "", **settings}
    lines = [f"{name.replace('_', '-')} = {value}" for name, value in settings.items()]
    (runner.folder / "pip.conf").write_text("\n".join(["[global]", *lines]), encoding="utf-8")
    runner.environ["PIP_CONFIG_FILE"] = runner.folder / "pip.conf"


def assert_measured(done):
    assert (done.exit, done.outputs.get("cost-usd"), done.annotations) == (0, COST, []), done.log
    assert PASSWORD not in done.log


@pytest.mark.parametrize("has_pip", [True, False], ids=["with pip", "Debian's, without pip"])
def test_a_proxy_a_client_certificate_and_passwords(runner, index, certificates, has_pip):
    python = sys.executable if has_pip else python_without(runner.folder / "usr", "ensurepip")
    program(runner.bin / "python3", f'exec "{python}" "$@"')
    index.needs_password = True
    with index.serving(needs_client_certificate=True) as port, proxy_to(port) as proxy:
        tls = {"cert": certificates / "ca.pem", "client_cert": certificates / "client.pem"}
        configure(runner, port, f"ci:{PASSWORD}@{BEHIND_THE_PROXY}", **tls)
        runner.environ["PIP_PROXY"] = f"http://ci:{PASSWORD}@127.0.0.1:{proxy}"
        found = runner.step("find")
        assert_measured(runner.step("gate", CI_BENCH_RUNNER_PYTHON=found.outputs["python-path"]))
    assert ("uv", "numpy") in index.downloads
    assert index.downloads.count(("Python-urllib", "pip")) == (0 if has_pip else 1)
    assert not list(runner.workspace.iterdir())


@pytest.mark.parametrize("variable", ["PIP_CERT", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"])
def test_a_certificate_authority_in_a_variable(runner, index, certificates, variable):
    with index.serving() as port:
        configure(runner, port, cert="")
        assert_measured(runner.launch(**{variable: certificates / "ca.pem"}))


def test_ensurepips_copy_serves_a_python_without_pip(runner, index, certificates):
    with index.serving() as port:
        configure(runner, port, cert=certificates / "ca.pem")
        assert_measured(runner.launch(python_without(runner.folder / "usr")))
    assert "pip" not in [project for _, project in index.downloads]


@pytest.mark.parametrize("fault", ["uv is refused", "the mirror lacks uv"])
def test_pip_takes_over_from_uv_and_outlasts_a_bad_gateway(runner, index, certificates, fault):
    hiccups = [504, 502]

    def answer(client, path):
        if client == "uv" or (fault == "the mirror lacks uv" and "/uv" in path):
            return 403
        return hiccups.pop() if "annotated" in path and hiccups else None

    index.fault = answer
    (runner.folder / "constraints").write_text("numpy<2", encoding="utf-8")
    for_the_jobs_own_packages = {"constraint": runner.folder / "constraints", "user": 1, "require_virtualenv": 1}
    with index.serving() as port:
        configure(runner, port, cert=certificates / "ca.pem", prefix=runner.workspace, **for_the_jobs_own_packages)
        assert_measured(runner.launch())
    assert not hiccups and ("pip", "numpy") in index.downloads and not list(runner.workspace.iterdir())


@pytest.mark.parametrize("project", ["annotated_types", "pip"])
def test_no_installer_takes_a_wheel_with_another_hash(runner, index, certificates, project):
    index.wheels = shutil.copytree(index.wheels, runner.folder / "wheels")
    [wheel] = index.wheels.glob(f"{project}-*")
    wheel.write_bytes(wheel.read_bytes()[:-2] + b"\1\0!")  # the same archive, with a comment
    with index.serving() as port:
        configure(runner, port, cert=certificates / "ca.pem")
        assert "hash" in could_not_judge(runner.launch(python_without(runner.folder / "usr", "ensurepip")))


@pytest.mark.parametrize("lacking", ["`cert`", "credentials", "`proxy`", "`index-url`"])
def test_a_failed_install_names_the_setting_and_no_password(runner, index, certificates, lacking):
    index.needs_password = True
    index.fault = lambda client, path: 503
    with index.serving() as port, proxy_to(port) as proxy:
        host = f"nobody:{PASSWORD}@127.0.0.1" if lacking == "credentials" else f"ci:{PASSWORD}@127.0.0.1"
        configure(runner, port, host, cert="" if lacking == "`cert`" else certificates / "ca.pem")
        if lacking == "`proxy`":
            runner.environ["PIP_PROXY"] = f"http://nobody:{PASSWORD}@127.0.0.1:{proxy}"
        done = runner.launch(CI_BENCH_ON_ERROR="Warn")
    assert lacking in could_not_judge(done, "warning") and PASSWORD not in done.log + done.summary


def test_an_install_that_cannot_be_imported_is_a_failure_to_start(runner, cache_folder):
    copy = copy_of_the_action(runner.folder / "copy")
    (copy / "ci_bench/__init__.py").write_text("raise ImportError('libz.so.1 is missing')", encoding="utf-8")
    offline = {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": cache_folder / "wheels"}
    done = runner.step("gate", GITHUB_ACTION_PATH=copy, CI_BENCH_PYTHON=sys.executable, **offline)
    assert "libz.so.1 is missing" in could_not_judge(done)


@pytest.fixture
def without_python(tmp_path):
    """A PATH like a small container's: no Python and no bash."""
    folder = tmp_path / "container"
    folder.mkdir()
    (folder / "sh").symlink_to(shutil.which("sh"))
    return {"env": {"PATH": str(folder)}}


def test_setup_python_runs_only_when_it_is_needed(act, without_python):
    def ran(*steps):
        done = act({"agent": job(*steps)}, pull())
        assert done.outputs["cost-usd"] == COST, done.log
        return "SETUP-PYTHON RAN" in done.log.splitlines()

    measure = {"mode": "measure", "session": NORMAL}
    assert not ran(step(**measure))
    assert not ran(step(**measure, python=sys.executable) | without_python)
    assert ran({"run": "false"}, step(**measure) | without_python | {"if": "always()"})


@pytest.mark.parametrize("on_error", ["fail", "warn"])
def test_setup_python_fails(act, without_python, on_error):
    gate = step(session=NORMAL, on_error=on_error) | without_python
    done = act({"agent": job(gate, env={"SETUP_PYTHON_EXITS": "1"})}, pull())
    assert (done.green, done.outputs["status"]) == (on_error == "warn", "error")
    assert done.outputs["verdict"] == "Could not judge" and "setup-python failed" in done.summary
