# HANDOVER
from ci_bench.agents import AGENTS as AGENTS
