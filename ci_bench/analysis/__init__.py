"""Pure functions: no I/O and no clock. `signals` and `waste` do without numpy, which `measure` need not load."""
