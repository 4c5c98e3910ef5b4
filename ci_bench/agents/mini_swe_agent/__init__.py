"""mini-swe-agent: its trajectory files."""

from ci_bench.agents.agent import Agent
from ci_bench.parsing.reader import Format, Source
from ci_bench.parsing.values import Record, starts_with


def _is_trajectory(record: Record, source: Source) -> bool:
    return starts_with(record.get("trajectory_format"), "mini-swe-agent")


AGENT = Agent(
    name="mini-swe-agent",
    title="mini-swe-agent",
    formats=(Format("mini-swe-agent", "agents.mini_swe_agent.reader.MiniSweAgentReader", _is_trajectory),),
    command="mini",
)
