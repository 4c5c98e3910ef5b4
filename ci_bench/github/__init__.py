"""GitHub: its events, its REST API, and how a step talks to the runner."""
