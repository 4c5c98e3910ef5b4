"""What the readers of all formats are built from."""
