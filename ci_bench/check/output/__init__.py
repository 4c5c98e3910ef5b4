"""Renders a Report: its verdict and sentences, and the Markdown, JUnit and terminal formats."""
