"""Runs for the report page, and its HTML as a reader sees it."""

import html
import re
from datetime import timedelta

from tests.support.data import DAY, ordinary


def stepped(ratio, days_ago, runs_a_day=2, **fields):
    """89 days of steady runs that end just before DAY. From `days_ago` on, they cost `ratio` times as much."""
    runs = ordinary(89 * runs_a_day, **fields)
    for index, run in enumerate(runs):
        run.started_at = DAY - timedelta(days=(len(runs) - index) / runs_a_day)
        if run.started_at >= DAY - timedelta(days=days_ago):
            run.cost_usd *= ratio
    return runs


def text_of(markup):
    without_code = re.sub(r"(?s)<(style|script)>.*?</\1>|</?code>", "", markup)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", without_code)).split())


def part(markup, id):
    """The card with that id."""
    return re.search(rf'(?s)<(\w+) class="card[^"]*" id="{id}".*?(?=<\w+ class="card|</main>)', markup)[0]


def rows_in(markup):
    rows = re.findall(r"(?s)<tr.*?</tr>", markup)
    return [list(map(text_of, re.findall(r"(?s)<t[hd].*?</t[hd]>", row))) for row in rows]
