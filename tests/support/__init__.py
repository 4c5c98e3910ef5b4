"""Builders and loopback servers that the tests share."""
