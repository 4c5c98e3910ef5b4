"""Copilot CLI: its JSON output, its usage file and its saved events.

Their `cost` counts premium requests and their nano-AIU are GitHub's credits. Neither is used as a cost.
"""
