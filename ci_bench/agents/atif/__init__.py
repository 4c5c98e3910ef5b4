"""ATIF, the Agent Trajectory Interchange Format. Many agents can write it, and each file names its own."""

from ci_bench.agents.agent import Agent
from ci_bench.parsing.reader import Format, Source
from ci_bench.parsing.values import Record, starts_with


def _is_trajectory(record: Record, source: Source) -> bool:
    return starts_with(record.get("schema_version"), "ATIF-")


AGENT = Agent(
    name="atif",
    title="ATIF",
    formats=(Format("atif", "agents.atif.reader.AtifReader", _is_trajectory),),
)
