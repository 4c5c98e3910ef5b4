"""The agents' runs in the log of a GitHub job. Any step, and anyone whom a prompt quotes, can write to that log.

bytes --lines--> each step's lines --printed--> records amid text --claude--> invocations --reading--> Sessions
"""
