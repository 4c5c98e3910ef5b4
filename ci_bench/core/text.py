"""Escapes untrusted text for each place where it is shown, and forms English plurals and lists."""

import re
from collections.abc import Mapping

from ci_bench.core import size_limits

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# Words joined by dots or colons, with an optional `server/` before them. More slashes make a path or a URL.
_IDENTIFIER = re.compile(r"(?:\w[\w.-]*/)?\w[\w-]*(?:(?:\.|::?)[\w-]+)*", re.ASCII)
_MAX_IDENTIFIER_CHARS = 128  # MCP's limit for a tool's name
# An id such as `us.anthropic.claude-opus-4-6-v1:0[1m]`, an ARN or a file, or a title such as `Gemini 2.5 Pro (beta)`.
_MODEL_NAME = re.compile(r"(?!.*://)[\w.:/@+~<>\[\]-]+( \(?\w[\w.-]*\)?){0,4}", re.ASCII)
_VERSION = re.compile(r"\w[\w.+-]{0,63}", re.ASCII)
OTHER_NAME = "other"


def clean(text: str, limit: int = 80) -> str:
    """Returns one printable line of at most `limit` characters, valid in XML, JSON and SQL."""
    if not text.isprintable():
        spaced = re.sub(r"\s+", " ", _COLOUR_CODE.sub("", text[: limit * 10]))
        text = "".join(filter(str.isprintable, spaced))
    text = text.strip()
    return text if len(text) <= limit else text[: limit - 1] + "…"


def without_colour(text: str) -> str:
    return _COLOUR_CODE.sub("", text)


def clean_name(text: str) -> str:
    """Returns a name as a Run stores it."""
    return clean(text, size_limits.NAME_CHARS)


def tool_name(text: str) -> str:
    """Returns the name of a tool or MCP server as it is stored and shown: `other` unless it is an identifier.

    A log can hold a command line or a URL there, with a password in it. Compare calls by their original names.
    """
    text = text.strip()
    return clean(text) if len(text) <= _MAX_IDENTIFIER_CHARS and _IDENTIFIER.fullmatch(text) else OTHER_NAME


def model_name(text: str) -> str:
    """Like `tool_name`, for a model. Some gateways take an endpoint's URL, with its key, as the model."""
    name = clean_name(text)
    return name if _MODEL_NAME.fullmatch(name) else OTHER_NAME


def version_or_none(text: str | None) -> str | None:
    return text if text and _VERSION.fullmatch(text) else None


def code(text: str, limit: int = 80) -> str:
    """Returns a Markdown code span. Only there does GitHub not turn a name into a mention, link or tag."""
    text = clean(text, limit) or "?"
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if len(fence) > 1 else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def for_spreadsheet(name: str) -> str:
    """Adds an apostrophe so that it is not read as a formula, number or date. Some spreadsheets split at `;`."""
    if re.fullmatch(r"(?i)\d[-\d.,/:% e]*|true|false", name):
        return f"'{name}"
    return re.sub(r"(^|;)(?=[\s\"]*[-=+@])", r"\1'", name)


def for_log(text: str) -> str:
    """Disables both forms of workflow command, which a GitHub runner obeys in any program's output."""
    # The runner also ends a line at a carriage return.
    return re.sub(r"(?m)(?:^|(?<=\r))([^\S\r\n]*):(?=:)", r"\1: ", text).replace("##[", "## [")


def json_for_log(document: str) -> str:
    """Escapes workflow commands in a JSON document, without changing its value."""
    return document.replace("##[", "#\\u0023[")


def escape_command_message(text: str) -> str:
    """Escapes the message of a workflow command, so that it cannot end the command or start another."""
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A").replace("##[", "## [")


def without_secrets(location: str) -> str:
    """Removes the user, the password and anything after `password=` or `token=` from a URL or connection string."""
    before, setting, after = re.split(r"(?is)((?:password|token)\s*=|$)", location, maxsplit=1)
    is_inside_password = "@" in after and re.search(r"://[^/@]*:[^/@]*$", before)  # as in ://me:my-token=x@host
    if is_inside_password:
        return re.sub(r"(?s)://.*", "://***", before)
    without_login = re.sub(r"(?s)://.*@", "://", before)
    if setting:
        return f"{without_login}{setting}***"
    return without_login


def capitalize(text: str) -> str:
    """Unlike `str.capitalize`, this leaves the other letters as they are."""
    return text[:1].upper() + text[1:]


def counted(number: float, thing: str) -> str:
    """Returns `1 run` or `2 runs`."""
    return f"{number:,} {thing}" if number == 1 else f"{number:,} {thing}s"


def listed(items: list[str], conjunction: str = "and") -> str:
    """Returns `a, b and c`."""
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} {conjunction} {items[-1]}"


def list_first_names(counts: Mapping[str, int]) -> str:
    """Lists up to four names as code spans, or else three and the number of the rest."""
    names = [code(name) for name in sorted(counts)]
    return listed(names if len(names) <= 4 else [*names[:3], f"{len(names) - 3:,} more"])
