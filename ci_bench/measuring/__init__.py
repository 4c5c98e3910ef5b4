"""A Session's figures: its cost, its signs of waste, and the Run that holds them. It does without numpy."""
