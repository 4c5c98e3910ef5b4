"""The files that a check writes, whether it could judge or not."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct, structs

from ci_bench.check.report import Report
from ci_bench.core import files
from ci_bench.core.errors import CiBenchError, as_ci_bench_error, estimates_in


class OutputFiles(Struct, frozen=True, kw_only=True):
    """The renderers are imported only for a file that is wanted, which keeps a plain check quick to start."""

    junit: Path | None = None
    json: Path | None = None
    summary: Path | None = None
    summary_is_shared: bool = False  # others write to it too, so ours is appended
    excuses_errors: bool = False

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
        """For what shows only after the report has gone out."""
        new_notes = [note for note in notes if note not in report.notes]
        report.notes += new_notes
        if new_notes:
            structs.replace(self, summary=None).write_report(report, None)
        if new_notes and self.summary:
            from ci_bench.check.output import markdown

            files.write_output(self.summary, markdown.further_notes(new_notes), append=True)

    def write_error(self, message: str, estimates: Sequence[str] = (), *, is_excused: bool = False) -> None:
        """Replaces what an earlier check left. A file that cannot be written must not hide the error itself."""
        from ci_bench.check.output import junit, markdown

        if self.junit:
            with suppress(CiBenchError):
                files.write_output(self.junit, junit.error(message))
        if self.summary:
            with suppress(CiBenchError):
                text = markdown.error(message, estimates, is_excused=is_excused)
                files.write_output(self.summary, text, append=self.summary_is_shared)

    @contextmanager
    def replaced_on_error(self) -> Iterator[None]:
        """If the block raises, write the error to the files, so that an earlier check's verdict is gone."""
        try:
            yield
        except BrokenPipeError:  # the reader of standard output has left, as `head` does
            raise
        except Exception as error:
            self.write_error(str(as_ci_bench_error(error)), estimates_in(error), is_excused=self.excuses(error))
            raise

    def excuses(self, error: Exception) -> bool:
        return self.excuses_errors and as_ci_bench_error(error).is_excusable
