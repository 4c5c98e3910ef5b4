"""What each release wrote and offered. README.md in this folder describes each file."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).parent
LONG_SERIES = "Nightly/agent/" + "x" * 236


@dataclass(frozen=True)
class Release:
    folder: Path

    def __str__(self):
        return self.folder.name

    @property
    def thresholds(self):
        return self.folder / "thresholds.yaml"

    @property
    def lines(self):
        """The stored runs, as JSON objects."""
        return list(map(json.loads, self.text("history.jsonl").splitlines()))

    @property
    def current_lines(self):
        """Without a log from before it grew, and a whole session that is also there in parts."""
        return [
            line
            for line in self.lines
            if line["series"] != "whole" and (line["id"], line.get("cost_usd")) != ("nightly", 0.25)
        ]

    def text(self, name):
        return (self.folder / name).read_text(encoding="utf-8")

    def record_commands(self, location):
        """The arguments of the `record` commands that filled its histories."""
        for line in json.loads(self.text("recorded.json")):
            source, *options = shlex.split(line.replace("LONG_SERIES", LONG_SERIES))
            top, _, rest = source.partition("/")
            path = self.folder / rest if top == "released" else FOLDER.parent / source
            yield ["record", path, *options, "--thresholds", self.thresholds, "--baseline", location]


RELEASES = AT_C4CE732, AT_760A215 = Release(FOLDER / "c4ce732"), Release(FOLDER / "760a215")
