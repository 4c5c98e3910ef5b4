"""OpenTelemetry: spans, logs and metrics, in any of their containers.

`containers/` turns records into plain spans, events and points. `conventions/` takes the numbers and names out of
those, as the `facts` that are kept. `joining` finds the files of one run, and `summary` makes its Session.
"""
