"""The data that flows through ci-bench. Nothing here reads, writes or judges."""
