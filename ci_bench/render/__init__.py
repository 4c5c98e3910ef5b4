"""Results as text: one module for each format. `wording` holds the sentences that they share."""
