"""The GitHub Action. `__main__` is its entry point, and the only module here that reads the environment."""
