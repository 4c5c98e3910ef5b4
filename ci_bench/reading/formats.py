# HANDOVER
from ci_bench.reading.file_parser import AGENT_FORMATS as AGENT_FORMATS
from ci_bench.reading.file_parser import get_format as get_format
