from ci_bench.cli.spend import estimate_command

command = estimate_command  # HANDOVER
