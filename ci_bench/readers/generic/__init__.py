"""Formats that belong to no particular agent."""
