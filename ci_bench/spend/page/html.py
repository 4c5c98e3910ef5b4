"""Renders the report as one HTML page that needs no network. Jinja escapes every name."""

import re
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from ci_bench.core.text import clean_name
from ci_bench.spend.page.content import PageContent
from ci_bench.spend.page.detail import build_detail
from ci_bench.spend.page.overview import build_attention, build_changes, build_month, build_savings
from ci_bench.spend.page.tables import RoundedAmounts, job_anchor

_CODE_SPAN = re.compile(r"(?<!`)(`+)(?!`)(.+?)(?<!`)\1(?!`)")
_SIGNED_AMOUNT = re.compile(r"[+−]\$[\d,]{1,20}\.\d\d")


def render_page(content: PageContent) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"prose": _sentence_to_html, "name": clean_name, "anchor": job_anchor}
    amounts = RoundedAmounts(content)
    html = environment.get_template("page.html").render(
        month=build_month(content),
        attention=build_attention(content, amounts),
        savings=build_savings(content),
        changes=build_changes(content, amounts),
        detail=build_detail(content, amounts),
        style=_read_asset("page.css"),
        script=_read_asset("page.js"),
    )
    return re.sub(r"\n +(?=<)", "\n", html)


def _read_asset(name: str) -> Markup:
    return Markup(files(__package__).joinpath(name).read_text(encoding="utf-8"))


def _sentence_to_html(sentence: str) -> Markup:
    """Escapes a sentence, turns its Markdown code spans into tags, and keeps each amount on one line with its sign."""
    html = _CODE_SPAN.sub(lambda span: f"<code>{span[2].strip()}</code>", str(escape(sentence)))
    return Markup(_SIGNED_AMOUNT.sub(r'<span class="amount">\g<0></span>', html))
