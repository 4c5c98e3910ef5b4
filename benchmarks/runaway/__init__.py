"""Real agents that loop free of charge, for the guard's benchmark and its system tests."""
