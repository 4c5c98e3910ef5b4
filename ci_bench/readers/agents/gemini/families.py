"""Where the chat files of a session's subagents lie."""

from pathlib import Path

from ci_bench.readers.nesting import Nested


class Chat(Nested):
    def subagent_files(self, path: Path) -> list[Path]:
        return subagent_files(path, self.session.id)


def subagent_files(chat: Path, session: str) -> list[Path]:
    """They lie in a folder that is named after the session. The id is compared, never used as a path."""
    folders = (folder for folder in chat.parent.iterdir() if folder.name == session)
    return sorted(file for folder in folders for file in folder.glob("*.jsonl"))
