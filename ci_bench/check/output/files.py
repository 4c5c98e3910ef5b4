"""Writes a check's JUnit, JSON and Markdown files, with either the verdict or the error."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, structs

from ci_bench.check.report import Report
from ci_bench.core import files
from ci_bench.core.errors import CiBenchError


class OutputFiles(Struct, frozen=True, kw_only=True):
    """The renderers are imported only for a file that is wanted, which keeps a plain check quick to start."""

    junit: Path | None = None
    json: Path | None = None
    summary: Path | None = None
    summary_is_shared: bool = False  # others write to it too, so ours is appended

    def write_report(self, report: Report, how_to_accept: str | None) -> None:
        if self.junit:
            from ci_bench.check.output import junit

            files.write_output(self.junit, junit.junit(report))
        if self.json:
            files.write_output(self.json, files.as_json(report))
        if self.summary:
            from ci_bench.check.output import markdown

            files.write_output(self.summary, markdown.summary(report, how_to_accept), append=self.summary_is_shared)

    def add_notes(self, report: Report, notes: list[str]) -> None:
        """Adds notes to a report that has been written already, and updates the files."""
        new_notes = [note for note in notes if note not in report.notes]
        if not new_notes:
            return
        report.notes += new_notes
        structs.replace(self, summary=None).write_report(report, None)
        if self.summary:
            from ci_bench.check.output import markdown

            files.write_output(self.summary, markdown.appended_notes(new_notes), append=True)

    def write_error(self, error: str | Exception, estimates: Sequence[str] = (), *, is_tolerated: bool = False) -> None:
        """Replaces what an earlier check left. A file that cannot be written must not hide the error itself."""
        from ci_bench.check.output import junit, markdown

        if self.junit:
            with suppress(CiBenchError):
                files.write_output(self.junit, junit.error(str(error)))
        if self.summary:
            with suppress(CiBenchError):
                text = markdown.error(error, estimates, is_tolerated=is_tolerated)
                files.write_output(self.summary, text, append=self.summary_is_shared)
