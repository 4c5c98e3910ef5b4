"""Installs this copy of ci-bench into a private environment, once per job, and runs the Action in it.

The hash-pinned wheels are installed with uv, which is fast, or else with pip.
"""

import hashlib
import os
import platform
import re
import shutil
import ssl
import subprocess
import sys
import sysconfig
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent))  # -I leaves it out

import pip_support
from pip_support import PAUSES, ROOT, CannotStart, lock_file, without_passwords

_PINNED = ("--quiet", "--require-hashes", "--no-deps", "--only-binary", ":all:")
_NETWORK_SETTING = re.compile(r"UV_.*(INDEX|FIND_LINKS|OFFLINE|TLS|CERT|HTTP|INSECURE).*")
# These undo settings that are meant for the job's own packages.
_PIP_VARIABLES = {
    "PIP_CONSTRAINT": os.devnull,
    "PIP_REQUIREMENT": os.devnull,
    "PIP_REQUIRE_VIRTUALENV": "0",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_ROOT_USER_ACTION": "ignore",
}
_UNTRUSTED = "CERTIFICATE_VERIFY_FAILED"
# What pip printed, and what to tell the user. The first match counts.
_CAUSES = {
    "No space left": "the disk is full. Free some space in RUNNER_TEMP",
    "DO NOT MATCH THE HASHES": "a wheel from the package index does not have its pinned hash. Check the mirror",
    _UNTRUSTED: "the package index's certificate is not trusted. Set pip's `cert` to your authority's file",
    "CERTIFICATE_REQUIRED": "the package index asks for a client certificate. Set pip's `client-cert`",
    "ProxyError|connect to proxy": "the proxy refused or did not answer. Check pip's `proxy`, or HTTPS_PROXY",
    "User for |401 Error": "the package index asks for other credentials. Put them in pip's `index-url` or in .netrc",
}


def main() -> int:
    try:
        python = prepare()
    except CannotStart as error:
        return give_up(f"{error}.")
    except OSError as error:
        return give_up(
            f"ci-bench could not be installed: {error}. "
            "Check that the runner's temporary folder is writable, has free space, and lets programs run."
        )
    return subprocess.call([python, "-I", "-X", "utf8", "-m", "ci_bench.action"])


def prepare() -> Path:
    """Returns a Python in which the Action loads."""
    name = hashlib.sha256(os.fsencode(f"{ROOT} {sys.executable}")).hexdigest()[:12]
    environment = pip_support.temporary_folder() / f"ci-bench-{name}"
    needs_postgres = os.environ.get("CI_BENCH_BASELINE", "").strip().startswith(("postgresql://", "postgres://"))
    install(environment, ["action", "postgres"] if needs_postgres else ["action"])

    # Otherwise a library that the system cannot load would end the step with 1, as a run that is too expensive does.
    python, loaded_marker = venv_python(environment), environment / "loaded"
    if not loaded_marker.exists():
        command = [str(python), "-I", "-c", "import ci_bench.action.__main__"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
            raise CannotStart(
                f"ci-bench does not load on this Python ({cause}). Name another Python in the input `python`"
            )
        loaded_marker.touch()
    return python


def give_up(message: str) -> int:
    """Writes the same annotation, outputs and summary as give_up in start.sh."""
    message = " ".join(without_passwords(message).split())
    only_warns = os.environ.get("CI_BENCH_ON_ERROR", "").strip().lower() == "warn"
    _say(f"::{'warning' if only_warns else 'error'} title=ci-bench::{message.replace('%', '%25')}")
    for variable, text in (
        ("GITHUB_OUTPUT", "status=error\nverdict=Could not judge\n"),
        ("GITHUB_STEP_SUMMARY", f"\n**ci-bench: Could not judge.** {message}\n"),
    ):
        # These files are on the disk that may be full.
        with suppress(OSError), Path(os.environ.get(variable) or os.devnull).open("a", encoding="utf-8") as file:
            file.write(text)
    return 0 if only_warns else 2


def _say(line: str) -> None:
    """Goes on if the log is on a full disk, which the Action then reports. A buffer would fail again at exit."""
    with suppress(OSError), open(sys.stdout.fileno(), "wb", closefd=False) as log:
        log.write(f"{line}\n".encode(errors="replace"))


def install(environment: Path, locks: list[str]) -> None:
    missing = [lock for lock in locks if not (environment / f"{lock}.installed").exists()]
    if not missing:
        return
    _say("Installing ci-bench")
    if "action" in missing:
        venv.create(environment, symlinks=os.name != "nt")
        shutil.copytree(ROOT / "ci_bench", _venv_folder(environment, "purelib") / "ci_bench", dirs_exist_ok=True)
    pip = pip_support.find_pip() or pip_support.fetch_pip()
    if not _install_with_uv(pip, environment, missing):
        _say("Installing with pip instead of uv")
        _install_with_pip(pip, environment, missing)
    for lock in missing:
        (environment / f"{lock}.installed").touch()


def _install_with_uv(pip: list[str], environment: Path, locks: list[str]) -> bool:
    with ThreadPoolExecutor() as pool:
        listing = pool.submit(_run, [*pip, "config", "list"])
        if not (environment / "uv").exists():
            _print_if_failed(_run(_pip_command(pip, environment / "uv", ["uv"])))
    settings = pip_support.parse_settings(listing.result().stdout)
    uv = next((path for path in (environment / "uv").glob("*/uv*") if path.name in ("uv", "uv.exe")), None)
    if uv is None:
        return False
    command = [str(uv), "pip", "install", "--no-config", "--python", str(venv_python(environment)), *_PINNED]
    command += ["--cache-dir", str(environment / "cache"), *(f"-r{lock_file(lock)}" for lock in locks)]
    try:
        done = _print_if_failed(_run(command + pip_support.uv_options(settings), pip_support.uv_variables(settings)))
    except OSError:  # a temporary folder from which nothing may be run
        return False
    return done.returncode == 0


def _install_with_pip(pip: list[str], environment: Path, locks: list[str]) -> None:
    """pip itself does not try again after a 504 or a broken download."""
    command = _pip_command(pip, _venv_folder(environment, "purelib"), locks)
    system_certificates = ssl.get_default_verify_paths().cafile
    for pause in PAUSES:
        time.sleep(pause)
        done = _print_if_failed(_run(command))
        if done.returncode == 0:
            return
        if _UNTRUSTED in done.stdout and system_certificates:  # pip before 24.2 ignores these, and SSL_CERT_FILE
            command += ["--cert", system_certificates]
    raise CannotStart(f"ci-bench could not be installed: {_explain_failure(done.stdout)}")


def _explain_failure(log: str) -> str:
    for pattern, cause in _CAUSES.items():
        if re.search(pattern, log):
            return cause
    return (
        f"no package index answered with the pinned wheels for Python {platform.python_version()} on "
        f"{sysconfig.get_platform()}. Point pip's `index-url` at a mirror that has them; the lines above say more"
    )


def _pip_command(pip: list[str], target: Path, locks: list[str]) -> list[str]:
    options = ["--retries=1", "--no-compile", "--no-user", "--prefix=", "--upgrade", "--target", str(target)]
    return [*pip, "install", *_PINNED, *options, *(f"-r{lock_file(lock)}" for lock in locks)]


def _run(command: list[str], variables: dict[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    # The job's own uv settings could change what is installed, and an installer must not see our tokens.
    environ = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("UV_", "CI_BENCH_")) or _NETWORK_SETTING.fullmatch(name)
    }
    return subprocess.run(
        command,
        env=environ | _PIP_VARIABLES | (variables or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )


def _print_if_failed(done: subprocess.CompletedProcess[str]) -> subprocess.CompletedProcess[str]:
    if done.returncode:
        _say(without_passwords(done.stdout).rstrip())
    return done


def _venv_folder(environment: Path, name: str) -> Path:
    return Path(sysconfig.get_path(name, "venv", {"base": str(environment), "platbase": str(environment)}))


def venv_python(environment: Path) -> Path:
    return _venv_folder(environment, "scripts") / ("python.exe" if os.name == "nt" else "python")


if __name__ == "__main__":
    sys.exit(main())
