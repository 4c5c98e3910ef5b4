"""pip's settings, which are how a company's runners find their package mirror, and the same settings for uv."""

import ast
import configparser
import os
import re
import sys
from pathlib import Path

Settings = dict[str, str]
_SECTIONS = ("global", "install")
_SAME_IN_UV = ("index-url", "extra-index-url", "find-links", "trusted-host")


def as_listed(listing: str) -> Settings:
    """From what `pip config list` prints."""
    settings: Settings = {}
    for section in (*_SECTIONS, ":env:"):
        for name, literal in re.findall(rf"(?m)^{section}\.([\w-]+)=(.*)$", listing):
            settings[name] = ast.literal_eval(literal) or settings.get(name, "")
    return settings


def without_pip() -> Settings:
    """From where pip looks on Linux, the one system that ships Python without it."""
    parser = configparser.RawConfigParser()
    parser.read(_files(), encoding="utf-8")
    pairs = [pair for section in _SECTIONS if section in parser for pair in parser.items(section)]
    pairs += [(name.removeprefix("PIP_"), value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in pairs if value}


def _files() -> list[Path]:
    """Later files win."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    folders = [*(f"{folder}/pip" for folder in shared), "/etc"]
    if not Path(named).is_file():
        folders += ["~/.pip", f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/pip"]
    return [*(Path(folder, "pip.conf").expanduser() for folder in [*folders, sys.prefix]), Path(named)]


def is_offline(settings: Settings) -> bool:
    return settings.get("no-index", "").lower() in ("1", "true", "yes", "on")


def authorities(settings: Settings) -> str | None:
    """The file or folder of certificates that pip is told to trust."""
    path = settings.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    return str(Path(path).expanduser()) if path else None


def uv_options(settings: Settings) -> list[str]:
    options = [
        f"--{name}={value}"
        for name in _SAME_IN_UV
        for value in settings.get(name, "").split()
        if name != "find-links" or "://" in value or Path(value).is_dir()  # pip passes over a missing folder
    ]
    if is_offline(settings):
        options.append("--no-index")
    # Hashes settle what is installed, so any index that has the file will do.
    return [*options, "--index-strategy=unsafe-first-match"]


def uv_variables(settings: Settings) -> dict[str, str]:
    variables = {}
    trusted = authorities(settings)
    if trusted:
        variables["SSL_CERT_DIR" if Path(trusted).is_dir() else "SSL_CERT_FILE"] = trusted
    if settings.get("client-cert"):
        variables["SSL_CLIENT_CERT"] = settings["client-cert"]
    if settings.get("proxy"):
        variables |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), settings["proxy"])
    return variables
