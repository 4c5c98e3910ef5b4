"""thresholds.yaml: its settings, how it is parsed, and which copy of it applies."""
