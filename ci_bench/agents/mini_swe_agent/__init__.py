from ci_bench.parsing.reader import Source
from ci_bench.parsing.values import Record, starts_with


def is_mini_swe_agent(record: Record, source: Source) -> bool:
    return starts_with(record.get("trajectory_format"), "mini-swe-agent")
