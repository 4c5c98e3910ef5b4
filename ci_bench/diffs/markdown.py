"""What an agent makes of an instruction file's text."""

import re

_FENCE = re.compile(r"\s*(```|~~~)")
_CODE_SPAN = re.compile(r"`[^`\n]*`")
_IMPORT = re.compile(r"(?<![^\s*_\[|])@((?:\\ |[^\s\\])+)")
_PUNCTUATION = ".,:;?!)]*_|"
_NOT_LOADED = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".pdf", ".mdx", ".mdc", ".markdown")
_FOR_CERTAIN_PATHS = re.compile(r"""(?m)^paths *:(?! *(\[ *\]|["']\*\*["']) *$)""")


def imports(text: str, *, parses_markdown: bool) -> list[str]:
    """The paths after an `@`, each relative to the file that names it. A name in code is no import."""
    names, open_fence = [], None
    for line in text.split("\n"):
        fence = _FENCE.match(line)
        if fence and open_fence in (None, fence[1]):
            open_fence = None if open_fence else fence[1]
        elif open_fence is None and "@" in line:
            names += _IMPORT.findall(_CODE_SPAN.sub("", line))
    if parses_markdown:
        paths = (re.split(r"#|\]\(", name)[0].rstrip(_PUNCTUATION).replace("\\ ", " ") for name in names)
        names = [path for path in paths if path and not path.lower().endswith(_NOT_LOADED)]
    return [name for name in names if not name.startswith("~")]


def is_for_certain_paths(text: str) -> bool:
    """Such a rule is loaded only when the agent opens one of those paths."""
    return bool(_FOR_CERTAIN_PATHS.search(_front_matter(text)))


def without_asides(text: str) -> str:
    """Drops the front matter, and each HTML comment that starts a line."""
    kept, *comments = f"\n{text.removeprefix(_front_matter(text))}".split("\n<!--")
    after_each = (part.partition("-->")[2] if "-->" in part else f"\n<!--{part}" for part in comments)
    return (kept + "".join(after_each)).removeprefix("\n")


def _front_matter(text: str) -> str:
    before, end, _ = text.partition("\n---\n")
    return before + end if text.startswith("---\n") and end else ""
