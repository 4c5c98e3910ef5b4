"""Tools for looking at runs: `backtest`, `stats` and `waste`."""
