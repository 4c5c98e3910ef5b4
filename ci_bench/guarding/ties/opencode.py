"""opencode holds its database open. That is shared by all who use the home, so the session is told by its folder."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ci_bench.guarding.processes import Process, all_processes
from ci_bench.guarding.ties.pairing import Pairing, Written
from ci_bench.guarding.ties.tie import Tie
from ci_bench.readers.agents.opencode_database import DatabaseFollower, sessions_in


class OpencodeTies:
    def __init__(self) -> None:
        self._pairing = Pairing("--continue", "-c", "--session", "-s")

    def of(self, process: Process, open_files: list[Path]) -> Iterator[Tie]:
        for database in {path for path in open_files if path.name.startswith("opencode")}:
            written = [Written(*row) for row in sessions_in(database, process.folder, process.started_at)]
            peers = partial(_peers, process.folder, database)
            for session, writer in self._pairing.sessions_of(process, written, peers).items():
                yield Tie(session, "opencode", writer, [database], partial(DatabaseFollower, session))


def _peers(folder: Path, database: Path) -> list[Process]:
    return [each for each in all_processes() if each.folder == folder and database in each.files_being_written(".db")]
