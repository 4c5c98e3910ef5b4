from ci_bench.cli.analysis import backtest_command

command = backtest_command  # HANDOVER
