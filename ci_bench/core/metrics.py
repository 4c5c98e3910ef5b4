"""The metrics are in `core.run`."""  # HANDOVER

from ci_bench.core.run import METRICS as METRICS
from ci_bench.core.run import Metric as Metric
from ci_bench.core.run import Scale as Scale
from ci_bench.core.run import Unit as Unit
