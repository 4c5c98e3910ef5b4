"""The setup check: changes to the model, caching, instructions and tools, judged apart from the work itself."""
