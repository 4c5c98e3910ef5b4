# HANDOVER: delete this file.
from ci_bench.guard.tracking import Limits as Limits
from ci_bench.guard.tracking import LoopLimit as LoopLimit
