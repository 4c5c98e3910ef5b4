"""The GitHub Action. `__main__` is its entry point, and passes the environment to the other modules."""
