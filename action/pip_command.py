"""A pip for this Python: its own, ensurepip's copy, or the hash-pinned wheel from the runner's package index."""

import base64
import hashlib
import html
import re
import ssl
import sys
import sysconfig
import time
import urllib.request
from http.client import HTTPException
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

import pip_settings
from pip_settings import Settings
from startup import PAUSES, CannotStart, lock_file, temporary_folder, without_passwords


def own_pip() -> list[str] | None:
    if find_spec("pip"):
        return [sys.executable, "-I", "-m", "pip"]
    ensurepip = find_spec("ensurepip")
    if ensurepip and ensurepip.origin:
        # Distributions move the wheel out of the standard library.
        for folder in (Path(ensurepip.origin).with_name("_bundled"), sysconfig.get_config_var("WHEEL_PKG_DIR")):
            for wheel in Path(folder).glob("pip-*.whl") if folder else ():
                return _run_from(wheel)
    return None


def fetched_pip() -> list[str]:
    """Fetches it once a job."""
    lock = lock_file("pip").read_text(encoding="utf-8")
    version = lock.split()[0].removeprefix("pip==")
    wheel = temporary_folder() / f"ci-bench-pip/pip-{version}-py3-none-any.whl"
    if not (wheel.is_file() and _is_pinned(wheel.read_bytes(), lock)):
        content = _fetch(wheel.name, lock, pip_settings.without_pip())
        wheel.parent.mkdir(exist_ok=True)
        wheel.write_bytes(content)
    return _run_from(wheel)


def _run_from(wheel: Path) -> list[str]:
    return [sys.executable, "-I", str(wheel / "pip")]


def _is_pinned(content: bytes, lock: str) -> bool:
    return f"--hash=sha256:{hashlib.sha256(content).hexdigest()}" in lock


def _fetch(name: str, lock: str, settings: Settings) -> bytes:
    places = settings.get("find-links", "").split()
    if not pip_settings.is_offline(settings):
        indexes = [settings.get("index-url", "https://pypi.org/simple"), *settings.get("extra-index-url", "").split()]
        places += [f"{index.rstrip('/')}/pip/" for index in indexes]
    problems = {}
    for pause in PAUSES if places else ():
        time.sleep(pause)
        for place in places:
            try:
                content = _read_wheel(place, name, settings)
            except (OSError, HTTPException, ValueError) as error:
                problems[place] = f"{place}: {error}"
                continue
            if _is_pinned(content, lock):
                return content
            problems[place] = f"{place}: its {name} does not have the pinned hash"
    cause = without_passwords(", ".join(problems.values())) or "pip is set to use no index"
    raise CannotStart(
        f"This Python has no pip, and pip could not be fetched ({cause}). "
        "Install pip, which is python3-pip on Debian and Ubuntu"
    )


def _read_wheel(place: str, name: str, settings: Settings) -> bytes:
    """`place` is a folder, or a page of links."""
    if "://" not in place:
        return Path(place, name).read_bytes()
    if place.startswith("file:"):
        return Path(unquote(urlsplit(place).path), name).read_bytes()
    page, page_url = _get(place, place, settings)
    link = re.search(rf"""href=["']([^"']*{re.escape(name)}[^"']*)""", page.decode(errors="replace"))
    if not link:
        raise ValueError(f"it lacks {name}")
    return _get(urljoin(page_url, html.unescape(link[1])), place, settings)[0]


def _get(url: str, index_url: str, settings: Settings) -> tuple[bytes, str]:
    """Returns the body, and the address that it came from."""
    parts, index = urlsplit(url), urlsplit(index_url)
    host = parts.netloc.rpartition("@")[2]
    request = urllib.request.Request(parts._replace(netloc=host).geturl(), headers={"Accept": "text/html, */*"})
    if index.username and index.netloc.endswith(f"@{host}") and index.scheme == parts.scheme:
        credentials = unquote(f"{index.username}:{index.password or ''}").encode()
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(credentials).decode()}")
    proxies = dict.fromkeys(("http", "https"), settings["proxy"]) if "proxy" in settings else None
    handlers = urllib.request.ProxyHandler(proxies), urllib.request.HTTPSHandler(context=_tls(settings))
    with urllib.request.build_opener(*handlers).open(request, timeout=15) as response:
        return response.read(), response.url


def _tls(settings: Settings) -> ssl.SSLContext:
    context, trusted = ssl.create_default_context(), pip_settings.authorities(settings)
    if trusted and Path(trusted).is_dir():
        context.load_verify_locations(capath=trusted)
    elif trusted:
        context.load_verify_locations(cafile=trusted)
    if "client-cert" in settings:
        context.load_cert_chain(Path(settings["client-cert"]).expanduser())
    return context
