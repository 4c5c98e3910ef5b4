from ci_bench.cli.analysis import waste_command

command = waste_command  # HANDOVER
