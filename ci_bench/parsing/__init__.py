"""The building blocks that the Readers of all formats share."""
