"""Standard output and standard error that cannot crash a command, as they would on a full disk."""

import io
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from ci_bench.core.errors import EXIT_ERROR

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class _Output(io.FileIO):
    """Drops everything after a write has failed, so that the command still saves its run and writes its files."""

    error: OSError | None = None

    def write(self, data: "ReadableBuffer") -> int:
        if self.error is None:
            try:
                return super().write(data)
            except OSError as error:
                self.error = error
        return memoryview(data).nbytes


def run_with_safe_streams(command: Callable[[], int], *, keeps_status: bool = False) -> int:
    """Returns the command's exit status, or 2 if some of its standard output was lost."""
    output = _replace_stream("stdout")
    _replace_stream("stderr")
    status = command()
    if output is None:
        return status
    sys.stdout.flush()
    if output.error and not isinstance(output.error, BrokenPipeError):  # `| head` needs no message
        advice = "free some space, or send the output elsewhere. The command's other work is done"
        print(f"error: standard output cannot be written: {output.error.strerror}; {advice}", file=sys.stderr)
    return EXIT_ERROR if output.error and not keeps_status else status


def _replace_stream(name: str) -> _Output | None:
    """Also sets the encoding, since a redirected stream on Windows is not UTF-8 by itself."""
    stream = getattr(sys, name)
    if not isinstance(stream, io.TextIOWrapper):
        return None
    if stream.isatty() or stream is not getattr(sys, f"__{name}__"):  # a Windows console, or a caller's own stream
        stream.reconfigure(encoding="utf-8", errors="replace")
        return None
    output = _Output(stream.fileno(), "w", closefd=False)
    by_line = stream.line_buffering or stream.write_through
    setattr(sys, name, io.TextIOWrapper(io.BufferedWriter(output), "utf-8", "replace", line_buffering=by_line))
    return output
