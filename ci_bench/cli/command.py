"""HANDOVER"""

from ci_bench.cli import Command as Command
from ci_bench.cli import refuse_options as refuse_options
