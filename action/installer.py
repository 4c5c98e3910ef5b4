"""Installs this copy of ci-bench and its hash-pinned wheels: with uv, which is fast, or else with pip."""

import os
import platform
import re
import shutil
import ssl
import subprocess
import sysconfig
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pip_settings
from pip_command import fetched_pip, own_pip
from startup import PAUSES, ROOT, CannotStart, lock_file, without_passwords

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


def folder(environment: Path, name: str) -> Path:
    return Path(sysconfig.get_path(name, "venv", {"base": str(environment), "platbase": str(environment)}))


def python_of(environment: Path) -> Path:
    return folder(environment, "scripts") / ("python.exe" if os.name == "nt" else "python")


def install(environment: Path, locks: list[str]) -> None:
    missing = [lock for lock in locks if not (environment / f"{lock}.installed").exists()]
    if not missing:
        return
    print("Installing ci-bench", flush=True)
    if "action" in missing:
        venv.create(environment, symlinks=os.name != "nt")
        shutil.copytree(ROOT / "ci_bench", folder(environment, "purelib") / "ci_bench", dirs_exist_ok=True)
    pip = own_pip() or fetched_pip()
    if not _install_with_uv(pip, environment, missing):
        print("Installing with pip instead of uv", flush=True)
        _install_with_pip(pip, environment, missing)
    for lock in missing:
        (environment / f"{lock}.installed").touch()


def _install_with_uv(pip: list[str], environment: Path, locks: list[str]) -> bool:
    with ThreadPoolExecutor() as meanwhile:
        listing = meanwhile.submit(_run, [*pip, "config", "list"])
        if not (environment / "uv").exists():
            _shown(_run(_pip_install(pip, environment / "uv", ["uv"])))
    settings = pip_settings.as_listed(listing.result().stdout)
    uv = next((path for path in (environment / "uv").glob("*/uv*") if path.name in ("uv", "uv.exe")), None)
    if uv is None:
        return False
    command = [str(uv), "pip", "install", "--no-config", "--python", str(python_of(environment)), *_PINNED]
    command += ["--cache-dir", str(environment / "cache"), *(f"-r{lock_file(lock)}" for lock in locks)]
    try:
        done = _shown(_run(command + pip_settings.uv_options(settings), pip_settings.uv_variables(settings)))
    except OSError:  # a temporary folder from which nothing may be run
        return False
    return done.returncode == 0


def _install_with_pip(pip: list[str], environment: Path, locks: list[str]) -> None:
    """pip itself does not try again after a 504 or a broken download."""
    command = _pip_install(pip, folder(environment, "purelib"), locks)
    system_authorities = ssl.get_default_verify_paths().cafile
    for pause in PAUSES:
        time.sleep(pause)
        done = _shown(_run(command))
        if done.returncode == 0:
            return
        if _UNTRUSTED in done.stdout and system_authorities:  # pip before 24.2 ignores these, and SSL_CERT_FILE
            command += ["--cert", system_authorities]
    raise CannotStart(f"ci-bench could not be installed: {_cause(done.stdout)}")


def _cause(log: str) -> str:
    for pattern, cause in _CAUSES.items():
        if re.search(pattern, log):
            return cause
    return (
        f"no package index answered with the pinned wheels for Python {platform.python_version()} on "
        f"{sysconfig.get_platform()}. Point pip's `index-url` at a mirror that has them; the lines above say more"
    )


def _pip_install(pip: list[str], target: Path, locks: list[str]) -> list[str]:
    options = ["--retries=1", "--no-compile", "--no-user", "--prefix=", "--upgrade", "--target", str(target)]
    return [*pip, "install", *_PINNED, *options, *(f"-r{lock_file(lock)}" for lock in locks)]


def _run(command: list[str], variables: dict[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    # The job's own uv settings could change what is installed, and our tokens are no business of an installer.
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


def _shown(done: subprocess.CompletedProcess[str]) -> subprocess.CompletedProcess[str]:
    if done.returncode:
        print(without_passwords(done.stdout).rstrip(), flush=True)
    return done
