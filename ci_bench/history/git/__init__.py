"""The git store."""
