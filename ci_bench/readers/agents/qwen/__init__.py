"""Qwen Code: its json and stream-json output, and its chat files. None holds a cost."""
