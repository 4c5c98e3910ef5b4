"""Everything that ci-bench knows about each agent, in one folder per agent.

A folder's `__init__.py` defines `AGENT`, an `agent.Agent`. Every command that reads sessions imports it, so it must
stay cheap: it only names the agent's readers, which are imported when their format appears.
To add an agent, add a folder and list it in `registry`.
"""
