"""A session from a log or an artifact as a Run, with an id and dates that are the same each time it is imported."""

from datetime import timedelta

from msgspec import structs

from ci_bench.config.thresholds import Thresholds
from ci_bench.github.past.actions import Artifact, CiRun, Job
from ci_bench.measuring.runs import run_of, with_stand_ins
from ci_bench.model.run import TOKEN_KINDS, Run
from ci_bench.model.session import Session
from ci_bench.readers.values import Digest
from ci_bench.workflows.distrust import without_own_claims

_NAMES_OF_TOOLS = ("tools", "repeated_call", "same_result", "failing_tool", "largest_output")
_CLOCKS_DIFFER = timedelta(minutes=5)


def has_own_id(content: Session | Run) -> bool:
    return isinstance(content, Run) or (not content.id_is_digest and content.told_by == "agent")


def measured(
    content: Session | Run, index: int, source: Job | Artifact, jobs: list[Job], ci_run: CiRun, thresholds: Thresholds
) -> Run:
    """`index` counts the sessions of the source, and `jobs` are those in which it may have run."""
    began = min((job.started_at for job in jobs if job.started_at), default=ci_run.created_at)
    ended = max((job.completed_at for job in jobs if job.completed_at), default=None)
    if isinstance(source, Artifact):
        ended = max(filter(None, (ended, source.created_at)), default=None)
    own_date = content.started_at
    is_too_late = own_date and ended and own_date > ended + _CLOCKS_DIFFER
    is_too_early = own_date and isinstance(source, Job) and own_date < began - _CLOCKS_DIFFER
    if is_too_late or is_too_early:
        content = structs.replace(content, started_at=None)

    run = content if isinstance(content, Run) else run_of(content, thresholds.prices, date=began)
    run = with_stand_ins(without_own_claims(run, keep_place=False), date=began)
    run = structs.replace(run, recorded_at=ended or run.started_at)
    if isinstance(content, Session) and _has_a_digest_for_an_id(content):
        # Two CI runs can have equal files. A job that a later attempt did not repeat is listed again, with a new id.
        identity = {"source": source.name, "id": run.id, "index": index}
        if isinstance(source, Artifact):
            identity["artifact"] = source.id
        run = structs.replace(run, id=f"github-{ci_run.id}-{Digest().add(dict(identity))}")
    return _as_far_as_a_log_tells(run) if isinstance(source, Job) else run


def _has_a_digest_for_an_id(session: Session) -> bool:
    """gh-aw's totals have one too, while its log goes by its first request."""
    return session.id_is_digest or (session.told_by == "proxy" and not session.model_calls)


def _as_far_as_a_log_tells(run: Run) -> Run:
    """In an agent's own file, a failed run without tokens has used none. A log merely leaves them out."""
    unknown = () if run.total_tokens else (*TOKEN_KINDS, "total_tokens")
    return structs.replace(run, **dict.fromkeys((*unknown, *_NAMES_OF_TOOLS)))
