from ci_bench.cli.spend import report_command

command = report_command  # HANDOVER
