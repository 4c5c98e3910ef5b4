"""Past CI runs: listing them, and telling of each what the Action would have known while it ran."""
