"""Installs this copy of ci-bench into a private environment, once a job, and runs the Action in it.

It runs before anything is installed, so it uses the standard library alone.
"""

import ast
import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PINNED = ("--quiet", "--require-hashes", "--no-deps", "--only-binary", ":all:")
_NETWORK_SETTING = re.compile(r"UV_.*(INDEX|FIND_LINKS|OFFLINE|TLS|CERT|HTTP|INSECURE).*")
_PIP_OPTIONS = ("index-url", "extra-index-url", "find-links", "trusted-host")


def folder(environment: Path, name: str) -> Path:
    return Path(sysconfig.get_path(name, "venv", {"base": str(environment), "platbase": str(environment)}))


def python_of(environment: Path) -> Path:
    return folder(environment, "scripts") / ("python.exe" if os.name == "nt" else "python")


def install(environment: Path, locks: list[str]) -> None:
    missing = [lock for lock in locks if not (environment / f"{lock}.installed").exists()]
    if not missing:
        return
    print("Installing ci-bench", flush=True)
    # The job's own uv settings could change what is installed, and our tokens are no business of an installer.
    environ = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("UV_", "CI_BENCH_")) or _NETWORK_SETTING.fullmatch(name)
    } | {"PIP_REQUIRE_VIRTUALENV": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_ROOT_USER_ACTION": "ignore"}
    pip = [sys.executable, "-I", "-m", "pip"]
    with subprocess.Popen([*pip, "config", "list"], stdout=subprocess.PIPE, env=environ, text=True) as config:
        if "action" in missing:
            venv.create(environment, symlinks=os.name != "nt")
            shutil.copytree(ROOT / "ci_bench", folder(environment, "purelib") / "ci_bench", dirs_exist_ok=True)
            get_uv = ["install", *PINNED, "--no-compile", "--no-user", "--upgrade", "--target", str(environment / "uv")]
            subprocess.run([*pip, *get_uv, "-r", str(ROOT / "requirements/uv.txt")], env=environ, check=True)
        index = index_options(config.communicate()[0])

    uv = next(path for path in (environment / "uv").glob("*/uv*") if path.name in ("uv", "uv.exe"))
    command = [str(uv), "pip", "install", "--no-config", "--python", str(python_of(environment)), *PINNED, *index]
    command += ["--cache-dir", str(environment / "cache"), *(f"-r{ROOT}/requirements/{lock}.txt" for lock in missing)]
    subprocess.run(command, env=environ, check=True)
    for lock in missing:
        (environment / f"{lock}.installed").touch()


def index_options(pip_config: str) -> list[str]:
    """uv does not read pip's settings, which are how a company's runners find their package mirror."""
    settings: dict[str, str] = {}
    for section in ("global", "install", ":env:"):
        found = re.findall(rf"(?m)^{section}\.([\w-]+)=(.*)$", pip_config)
        settings |= {name: ast.literal_eval(value) for name, value in found}
    options = [
        f"--{name}={value}"
        for name in _PIP_OPTIONS
        for value in settings.get(name, "").split()
        if name != "find-links" or "://" in value or Path(value).is_dir()  # pip passes over a missing folder
    ]
    offline = settings.get("no-index", "").lower() in ("1", "true", "yes", "on")
    # Hashes settle what is installed, so any index that has the file will do.
    return [*options, "--index-strategy=unsafe-first-match", *(["--no-index"] if offline else [])]


def main() -> int:
    name = hashlib.sha256(os.fsencode(f"{ROOT} {sys.executable}")).hexdigest()[:12]
    environment = Path(os.environ.get("RUNNER_TEMP") or tempfile.mkdtemp()) / f"ci-bench-{name}"
    needs_postgres = os.environ.get("CI_BENCH_BASELINE", "").strip().startswith(("postgresql://", "postgres://"))
    try:
        install(environment, ["action", "postgres"] if needs_postgres else ["action"])
    except subprocess.CalledProcessError:
        print("::error title=ci-bench::ci-bench could not be installed; the lines above say why")
        with Path(os.environ.get("GITHUB_OUTPUT") or os.devnull).open("a", encoding="utf-8") as outputs:
            outputs.write("status=error\n")
        return 2
    return subprocess.call([python_of(environment), "-I", "-X", "utf8", "-m", "ci_bench.action"])


if __name__ == "__main__":
    sys.exit(main())
