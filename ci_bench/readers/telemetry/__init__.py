"""OpenTelemetry: spans, logs and metrics, in any of their containers."""
