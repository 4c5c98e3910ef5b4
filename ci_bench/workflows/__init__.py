"""One module for each job: a typed request goes in, and a result comes out. `cli` and `action` call these."""
