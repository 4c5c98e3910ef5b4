"""A running Agent Monitor as a read-only history."""
