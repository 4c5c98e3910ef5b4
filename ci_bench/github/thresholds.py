# HANDOVER
from ci_bench.github import files_on_github as files_on_github
from ci_bench.github import load_thresholds as load_thresholds
