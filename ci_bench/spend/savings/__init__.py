"""`savings`: the spend that a team could avoid, and the edit that avoids it."""
