"""The rules, as pure functions: no files, no network, no clock and no sentences."""
