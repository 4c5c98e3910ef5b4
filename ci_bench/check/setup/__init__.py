"""The set-up check: the model, the caching, the instructions and the tools, judged apart from the work."""
