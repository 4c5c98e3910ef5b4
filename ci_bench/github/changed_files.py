# HANDOVER
from ci_bench.github.repository import committed_files as committed_files
from ci_bench.github.repository import pull_request_change as pull_request_change
