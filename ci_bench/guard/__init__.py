"""Watches a job's agents while they run, and stops one that runs away. This needs Linux.

`prepare` works out the plan. `launch` starts a `watch`, which finds the agents' processes and stops them.
`tracking` counts what each session spends. The result goes to the check through `reading.guard_records`.
"""
