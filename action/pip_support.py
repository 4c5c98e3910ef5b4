"""Finds or downloads pip, and reads pip's settings, which are how a company's runners find their package mirror.

`launch.py` and `probe.py` share this module. They run before anything is installed, so all three use only the standard
library.
"""

import ast
import base64
import configparser
import hashlib
import html
import os
import re
import ssl
import sys
import sysconfig
import tempfile
import time
import urllib.request
from functools import cache
from http.client import HTTPException
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

ROOT = Path(__file__).resolve().parent.parent
PAUSES = (0, 1, 4)  # the seconds to wait before each request to a package index
_SECTIONS = ("global", "install")
_SAME_IN_UV = ("index-url", "extra-index-url", "find-links", "trusted-host")

PipSettings = dict[str, str]


class CannotStart(Exception):
    """Its message names the cause and the remedy."""


@cache
def temporary_folder() -> Path:
    return Path(os.environ.get("RUNNER_TEMP") or tempfile.mkdtemp())


def lock_file(name: str) -> Path:
    return ROOT / "requirements" / f"{name}.txt"


def without_passwords(text: str) -> str:
    return re.sub(r"(?<=//)[^/\s]+@", "***@", text)


def find_pip() -> list[str] | None:
    """Returns the command for this Python's own pip, or for ensurepip's copy."""
    if find_spec("pip"):
        return [sys.executable, "-I", "-m", "pip"]
    ensurepip = find_spec("ensurepip")
    if ensurepip and ensurepip.origin:
        # Distributions move the wheel out of the standard library.
        for folder in (Path(ensurepip.origin).with_name("_bundled"), sysconfig.get_config_var("WHEEL_PKG_DIR")):
            for wheel in Path(folder).glob("pip-*.whl") if folder else ():
                return _wheel_command(wheel)
    return None


def fetch_pip() -> list[str]:
    """Returns the command for the hash-pinned pip wheel, which is downloaded once per job."""
    lock = lock_file("pip").read_text(encoding="utf-8")
    version = lock.split()[0].removeprefix("pip==")
    wheel = temporary_folder() / f"ci-bench-pip/pip-{version}-py3-none-any.whl"
    if not (wheel.is_file() and _is_pinned(wheel.read_bytes(), lock)):
        content = _download_wheel(wheel.name, lock, _read_settings_files())
        wheel.parent.mkdir(exist_ok=True)
        wheel.write_bytes(content)
    return _wheel_command(wheel)


def _wheel_command(wheel: Path) -> list[str]:
    return [sys.executable, "-I", str(wheel / "pip")]


def _is_pinned(content: bytes, lock: str) -> bool:
    return f"--hash=sha256:{hashlib.sha256(content).hexdigest()}" in lock


def _download_wheel(name: str, lock: str, settings: PipSettings) -> bytes:
    sources = settings.get("find-links", "").split()
    if not _is_offline(settings):
        indexes = [settings.get("index-url", "https://pypi.org/simple"), *settings.get("extra-index-url", "").split()]
        sources += [f"{index.rstrip('/')}/pip/" for index in indexes]
    problems = {}
    for pause in PAUSES if sources else ():
        time.sleep(pause)
        for source in sources:
            try:
                content = _read_wheel(source, name, settings)
            except (OSError, HTTPException, ValueError) as error:
                problems[source] = f"{source}: {error}"
                continue
            if _is_pinned(content, lock):
                return content
            problems[source] = f"{source}: its {name} does not have the pinned hash"
    cause = without_passwords(", ".join(problems.values())) or "pip is set to use no index"
    raise CannotStart(
        f"This Python has no pip, and pip could not be fetched ({cause}). "
        "Install pip, which is python3-pip on Debian and Ubuntu"
    )


def _read_wheel(source: str, name: str, settings: PipSettings) -> bytes:
    """`source` is a folder, or a page of links."""
    if "://" not in source:
        return Path(source, name).read_bytes()
    if source.startswith("file:"):
        return Path(unquote(urlsplit(source).path), name).read_bytes()
    page, page_url = _get(source, source, settings)
    link = re.search(rf"""href=["']([^"']*{re.escape(name)}[^"']*)""", page.decode(errors="replace"))
    if not link:
        raise ValueError(f"it lacks {name}")
    return _get(urljoin(page_url, html.unescape(link[1])), source, settings)[0]


def _get(url: str, index_url: str, settings: PipSettings) -> tuple[bytes, str]:
    """Returns the body, and the address that it came from."""
    parts, index = urlsplit(url), urlsplit(index_url)
    host = parts.netloc.rpartition("@")[2]
    request = urllib.request.Request(parts._replace(netloc=host).geturl(), headers={"Accept": "text/html, */*"})
    if index.username and index.netloc.endswith(f"@{host}") and index.scheme == parts.scheme:
        credentials = unquote(f"{index.username}:{index.password or ''}").encode()
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(credentials).decode()}")
    proxies = dict.fromkeys(("http", "https"), settings["proxy"]) if "proxy" in settings else None
    handlers = urllib.request.ProxyHandler(proxies), urllib.request.HTTPSHandler(context=_create_tls_context(settings))
    with urllib.request.build_opener(*handlers).open(request, timeout=15) as response:
        return response.read(), response.url


def _create_tls_context(settings: PipSettings) -> ssl.SSLContext:
    context, trusted = ssl.create_default_context(), _find_certificates(settings)
    if trusted and Path(trusted).is_dir():
        context.load_verify_locations(capath=trusted)
    elif trusted:
        context.load_verify_locations(cafile=trusted)
    if "client-cert" in settings:
        context.load_cert_chain(Path(settings["client-cert"]).expanduser())
    return context


def parse_settings(listing: str) -> PipSettings:
    """Parses the output of `pip config list`."""
    settings: PipSettings = {}
    for section in (*_SECTIONS, ":env:"):
        for name, literal in re.findall(rf"(?m)^{section}\.([\w-]+)=(.*)$", listing):
            settings[name] = ast.literal_eval(literal) or settings.get(name, "")
    return settings


def _read_settings_files() -> PipSettings:
    """Reads the files and variables that pip reads on Linux, the only system that ships Python without pip."""
    parser = configparser.RawConfigParser()
    parser.read(_list_settings_files(), encoding="utf-8")
    pairs = [pair for section in _SECTIONS if section in parser for pair in parser.items(section)]
    pairs += [(name.removeprefix("PIP_"), value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in pairs if value}


def _list_settings_files() -> list[Path]:
    """Later files win."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    folders = [*(f"{folder}/pip" for folder in shared), "/etc"]
    if not Path(named).is_file():
        folders += ["~/.pip", f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/pip"]
    return [*(Path(folder, "pip.conf").expanduser() for folder in [*folders, sys.prefix]), Path(named)]


def _is_offline(settings: PipSettings) -> bool:
    return settings.get("no-index", "").lower() in ("1", "true", "yes", "on")


def _find_certificates(settings: PipSettings) -> str | None:
    """Returns the file or folder of certificates that pip is told to trust."""
    path = settings.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    return str(Path(path).expanduser()) if path else None


def uv_options(settings: PipSettings) -> list[str]:
    options = [
        f"--{name}={value}"
        for name in _SAME_IN_UV
        for value in settings.get(name, "").split()
        if name != "find-links" or "://" in value or Path(value).is_dir()  # pip skips a missing folder
    ]
    if _is_offline(settings):
        options.append("--no-index")
    # Hashes determine what is installed, so any index that has the file will do.
    return [*options, "--index-strategy=unsafe-first-match"]


def uv_variables(settings: PipSettings) -> dict[str, str]:
    variables = {}
    trusted = _find_certificates(settings)
    if trusted:
        variables["SSL_CERT_DIR" if Path(trusted).is_dir() else "SSL_CERT_FILE"] = trusted
    if settings.get("client-cert"):
        variables["SSL_CLIENT_CERT"] = settings["client-cert"]
    if settings.get("proxy"):
        variables |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), settings["proxy"])
    return variables
