"""thresholds.yaml: what it can say, which copy of it applies, and how it is parsed."""
