"""Tools for analysing runs: `backtest`, `stats` and `waste`."""
