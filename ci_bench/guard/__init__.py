"""Watches the agents of a job while they run, and stops one that runs away. This takes Linux."""
