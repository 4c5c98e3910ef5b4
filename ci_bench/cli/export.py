from ci_bench.cli.spend import export_command

command = export_command  # HANDOVER
