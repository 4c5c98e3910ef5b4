# HANDOVER
from ci_bench.check.setup.splits import describe_differences
from ci_bench.check.setup.splits import names as names

with_it = describe_differences
