"""The ways in which telemetry is saved. Each gives the same plain spans, events and points."""
