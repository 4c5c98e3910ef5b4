"""The report as one page that needs no network. Jinja escapes every name, and the charts are made of numbers."""

import re
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from ci_bench.spend.page import jobs, overview
from ci_bench.spend.page.content import Content

__all__ = ["Content", "page"]

_CODE_SPAN = re.compile(r"(?<!`)(`+)(?!`)(.+?)(?<!`)\1(?!`)")
_SIGNED_AMOUNT = re.compile(r"[+−]\$[\d,]{1,20}\.\d\d")  # a line must not break after the sign


def page(content: Content) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["with_names"] = _with_names
    html = environment.get_template("page.html").render(
        month=overview.of_the_month(content),
        detail=jobs.detail(content),
        style=_asset("page.css"),
        script=_asset("page.js"),
    )
    return re.sub(r"\n +", "\n", html)


def _asset(name: str) -> Markup:
    return Markup(files(__package__).joinpath(name).read_text(encoding="utf-8"))


def _with_names(sentence: str) -> Markup:
    """The sentences that the page shares with `spend` have their names in Markdown code spans."""
    html = _CODE_SPAN.sub(lambda span: f"<code>{span[2].strip()}</code>", str(escape(sentence)))
    return Markup(_SIGNED_AMOUNT.sub(r'<span class="amount">\g<0></span>', html))
