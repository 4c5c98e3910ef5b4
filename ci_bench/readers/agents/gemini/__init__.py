"""Gemini CLI: json, stream-json and chat files. None holds a cost, and each counts thinking apart from output."""
