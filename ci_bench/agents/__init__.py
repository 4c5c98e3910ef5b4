"""One module or folder for each agent. `readers.registry` lists their formats."""
