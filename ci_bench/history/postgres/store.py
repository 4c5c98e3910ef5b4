"""A history in PostgreSQL, for many repositories at once. The database adds up `spend` itself."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from importlib.resources import files
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict

from ci_bench.core.errors import HistoryError
from ci_bench.core.place import DEFAULT_SERIES
from ci_bench.core.retry import retry
from ci_bench.core.run import MISSING_SPEND, RANDOM_ID, UNIX_EPOCH, Run
from ci_bench.core.text import clean, without_secrets
from ci_bench.history.run_lines import NEWER_FORMAT, decode_lines, encode, updated_line
from ci_bench.history.store import History, Query, split_new_and_updated, unique_by_key
from ci_bench.history.sums import (
    UNKNOWN_MODEL,
    CostTotals,
    DailySums,
    JobKey,
    SampleQuery,
    SumKey,
    SumsQuery,
    max_sampled_hash,
)

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")

_BATCH_ROWS = 5000
_PAUSES_SECONDS = (1, 2, 4)
_WRITERS_LOCK = int.from_bytes(b"ci-bench")
_DEFAULT_SETTINGS = {
    "connect_timeout": 15,
    "application_name": "ci-bench",
    "client_encoding": "utf8",
    # Without these, a connection that the network has silently lost is waited on for two hours.
    "keepalives_idle": 15,
    "keepalives_interval": 5,
    "keepalives_count": 3,
}
_BAD_URL = "the database's URL is not valid"
_ENCODING_ADVICE = "in the user and the password, percent-encode @ / ? & # and % (an @ is %40)"

# Version n is reached by the first n entries. A released entry is never changed.
_MIGRATIONS = (
    """
    CREATE TABLE ci_bench_runs (
        position bigint GENERATED ALWAYS AS IDENTITY,
        key text PRIMARY KEY,
        id text NOT NULL,
        series text NOT NULL,
        repository text NOT NULL,
        date timestamptz NOT NULL,
        run json NOT NULL
    );
    CREATE INDEX ON ci_bench_runs (series, repository, date, position);
    CREATE INDEX ON ci_bench_runs (series, date, position);
    CREATE INDEX ON ci_bench_runs (date, position);
    CREATE INDEX ON ci_bench_runs (id)
    """,
)
_LACKS_VIEWS = "SELECT to_regclass('ci_bench_spend') IS NULL AND has_schema_privilege(current_schema(), 'CREATE')"
_LATEST = """
    (SELECT date, position, key, run::text FROM ci_bench_runs WHERE {} ORDER BY date DESC, position DESC LIMIT %s)
"""
_PAGE = "SELECT key, run::text FROM ci_bench_runs WHERE key > %s ORDER BY key LIMIT %s"
_SAMPLE = """
    SELECT key, run::text FROM ci_bench_runs
    WHERE repository = %s AND series = ANY(%s) AND date >= %s AND date < %s
        AND substr(sha256(convert_to(id, 'UTF8')), 1, 4) <= %s
    ORDER BY date, position
"""
_INSERT = """
    INSERT INTO ci_bench_runs (key, id, series, repository, date, run)
    SELECT key, id, series, repository, date, run::json
    FROM unnest(%b::text[], %b::text[], %b::text[], %b::text[], %b::timestamptz[], %b::text[])
        AS given (key, id, series, repository, date, run)
    ON CONFLICT (key) DO UPDATE SET run = excluded.run -- only a damaged record of the same run can be there
"""


class _DatabaseFault(NamedTuple):
    cause: str  # a public comment shows it
    is_transient: bool = False


_DROPPED = _DatabaseFault("the connection to the database was dropped", is_transient=True)
_BUSY = _DatabaseFault("the database is restarting or has no free connection", is_transient=True)
_REFUSED = _DatabaseFault("the database refused the credentials")
_NO_PRIVILEGE = _DatabaseFault("the database user lacks a privilege")
_UNKNOWN_FAULT = _DatabaseFault("the database reported an error")

# By the start of the SQLSTATE; the first match wins.
_FAULTS_BY_CODE = (
    (("08", "57P"), _DROPPED),
    (("53100",), _DatabaseFault("the database's disk is full")),
    (("53300",), _BUSY),
    (("40001", "40P01"), _DatabaseFault("the database met a conflict with another writer", is_transient=True)),
    (("57014", "55P03"), _DatabaseFault("the database timed out")),  # the wait was long enough
    (("42501",), _NO_PRIVILEGE),
    (("25006",), _DatabaseFault("the database is read-only")),
    (("28",), _REFUSED),
)
# A failure to connect has no code.
_FAULTS_BY_TEXT = (
    (r"authentication failed|no password supplied|pg_hba\.conf|not permitted to log in|role +does not", _REFUSED),
    (r"permission denied for database", _NO_PRIVILEGE),
    (r"database +does not exist", _DatabaseFault("the database was not found")),
    (r"too many (clients|connections)|connection slots|database system is", _BUSY),
    (r"certificate", _DatabaseFault("the database's certificate cannot be verified")),
    (r"timeout expired|timed out", _DatabaseFault("the database timed out", is_transient=True)),
    (r"closed|connection is lost|reset by peer|EOF detected|unexpected eof|Broken pipe|terminating conn", _DROPPED),
    (
        r"refused|unreachable|No route|resolve host|translate host|not known|name resolution|No such file",
        _DatabaseFault("the database cannot be reached", is_transient=True),
    ),
)


class PostgresHistory(History):
    def __init__(self, url: str) -> None:
        super().__init__(without_secrets(url))
        self._url = url
        self._passwords = re.findall(r"(?s)://[^:/@]*:(.+)@", url) + re.findall(r"(?i)password=([^&]+)", url)
        # libpq would take the rest of such a password for a host or a database, and repeat it in its errors.
        if re.match(r"[^/]*//[^?]*[@/][^?]*@", url):
            raise HistoryError(f"{self.name}: {_ENCODING_ADVICE}", _BAD_URL)

    def __exit__(self, *exception: object) -> None:
        self._disconnect()

    def _read(self, query: Query) -> list[Run]:
        """Rows that are damaged or do not match `query.fields` use up the limit, so it grows until enough are found."""
        limit = query.last
        while True:
            wider = query._replace(last=limit, fields=())
            rows = dict(self._fetch(*_select_latest(wider)))
            runs = query.answer(wider.answer(self._decode(rows).values()))
            if not limit or len(runs) == query.last or len(rows) < limit:
                return runs
            limit *= 3

    def scan(self) -> Iterator[Run]:
        last_key = ""
        while rows := dict(self._fetch(_PAGE, [last_key, _BATCH_ROWS])):
            yield from self._decode(rows).values()
            last_key = next(reversed(rows))

    def sums(self, breakdown: SumsQuery) -> DailySums:
        parameters = {
            "start": breakdown.days.start,
            "end": breakdown.days.end,
            "repository": (breakdown.repository or "").lower(),
            "by_model": breakdown.by_model,
            "by_pull_request": breakdown.by_pull_request,
            "missing_spend": sorted(MISSING_SPEND),
            "unknown_model": UNKNOWN_MODEL,
        }
        cells: dict[SumKey, CostTotals] = {}
        unsummed_rows = {}
        for day, repository, series, pull_request, model, *totals, key, run in self._fetch(_sql("sums"), parameters):
            if key is None:
                cell = SumKey(day, JobKey(repository, series or DEFAULT_SERIES), pull_request, model)
                cells.setdefault(cell, CostTotals()).add(CostTotals(*map(int, totals)))
            else:
                unsummed_rows[key] = run
        return DailySums(cells, unsummed_runs=list(self._decode(unsummed_rows).values()))

    def sample(self, wanted: SampleQuery) -> list[Run]:
        parameters = []
        for (repository, series), share in wanted.shares.items():
            names = [series, ""] if series == DEFAULT_SERIES else [series]
            parameters.append([repository, names, wanted.since, wanted.until, max_sampled_hash(share)])
        return list(self._decode(dict(self._fetch(_SAMPLE, *parameters))).values())

    def _fetch(self, statement: str | bytes | sql.Composed, *parameter_sets: Any) -> list[Any]:
        """Runs the statement with each set of parameters. Returns all rows, or none if there is no table yet."""

        def fetch() -> list[Any]:
            if not self._schema_version():
                return []
            return [row for each in parameter_sets for row in self._connection.execute(statement, each).fetchall()]

        return self._in_transaction(fetch, "read")

    def _decode(self, rows: dict[str, str]) -> dict[str, Run]:
        """Takes each run's JSON, by key."""
        keys = list(rows)
        runs, problems = decode_lines(rows.values(), self.name)
        self._skip_lines(
            {keys[row]: f"{self.name}, key {clean(keys[row])}: {problem}" for row, problem in problems.items()}
        )
        return {keys[row]: run for row, run in runs.items()}

    def _add(self, runs: Iterable[Run]) -> int:
        unique = list(unique_by_key(runs).items())
        added: set[str] = set()  # over all tries: a commit can succeed and lose its reply

        def write() -> None:
            self._connection.execute("SELECT pg_advisory_xact_lock(%s)", [_WRITERS_LOCK])
            self._migrate()
            self._create_missing_views()
            for start in range(0, len(unique), _BATCH_ROWS):
                added.update(self._add_batch(dict(unique[start : start + _BATCH_ROWS])))

        self._in_transaction(write, "written")
        return len(added)

    def _add_batch(self, runs: dict[str, Run]) -> list[str]:
        """Returns the keys of the new runs."""
        database = self._connection
        found = database.execute("SELECT key, run::text FROM ci_bench_runs WHERE key = ANY(%b::text[])", [list(runs)])
        stored = dict(found.fetchall())
        new, updated = split_new_and_updated(runs, self._decode(stored))
        for key, run in updated.items():
            database.execute("UPDATE ci_bench_runs SET run = %s WHERE key = %s", [updated_line(stored[key], run), key])
        if new:
            rows = [
                (key, run.id, run.series or "", run.scope, run.date or UNIX_EPOCH, encode(run))
                for key, run in new.items()
            ]
            database.execute(_INSERT, list(map(list, zip(*rows, strict=True))))
        return list(new)

    def _schema_version(self) -> int:
        [(exists,)] = self._connection.execute("SELECT to_regclass('ci_bench_schema') IS NOT NULL")
        if not exists:
            return 0
        [(version,)] = self._connection.execute("SELECT coalesce(max(version), 0) FROM ci_bench_schema")
        if version > len(_MIGRATIONS):
            message = f"{self.name}: the table has version {version}, from a newer ci-bench; upgrade this one"
            raise HistoryError(message, NEWER_FORMAT)
        return int(version)

    def _migrate(self) -> None:
        version = self._schema_version()
        if not version:
            self._connection.execute("CREATE TABLE IF NOT EXISTS ci_bench_schema (version integer PRIMARY KEY)")
        for reached, migration in enumerate(_MIGRATIONS[version:], version + 1):
            self._connection.execute(migration)
            self._connection.execute("INSERT INTO ci_bench_schema VALUES (%s)", [reached])

    def _create_missing_views(self) -> None:
        """The views are not a migration, so that a writer that cannot create them still stores its runs."""
        [(lacks_views,)] = self._connection.execute(_LACKS_VIEWS)
        if not lacks_views:
            return
        try:
            with self._connection.transaction():
                self._connection.execute(_sql("views").replace(b"{RANDOM_ID}", RANDOM_ID.encode()))
        except (psycopg.ProgrammingError, psycopg.NotSupportedError) as error:
            log.warning("The views for dashboards were not made: %s", clean(str(error), 200))

    def _in_transaction(self, work: Callable[[], _Result], action: str) -> _Result:
        """Runs `work` in a transaction. After a transient fault, repeats it on a new connection."""

        def attempt() -> _Result:
            with self._connection.transaction():
                self._connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
                self._connection.execute("SET LOCAL statement_timeout = '10min'")
                return work()

        def pause_after(error: Exception, tries: int) -> float | None:
            self._disconnect()
            if tries > len(_PAUSES_SECONDS) or not _classify(error).is_transient:
                return None
            return _PAUSES_SECONDS[tries - 1]

        try:
            return retry(attempt, (psycopg.Error, UnicodeError), pause_after)
        except (psycopg.Error, UnicodeError) as error:
            cause, detail = _classify(error).cause, str(error).replace(self._url, self.name)
            for password in self._passwords:
                detail = detail.replace(password, "***").replace(unquote(password), "***")
            message = f"{self.name}: the history cannot be {action}: {cause} ({clean(detail, 400)})"
            raise HistoryError(message, cause) from None

    @cached_property
    def _connection(self) -> psycopg.Connection[Any]:
        settings: dict[str, Any] = dict(_DEFAULT_SETTINGS)
        try:
            settings |= conninfo_to_dict(self._url)
        except psycopg.Error:  # its message quotes the invalid part, which may be the password
            raise HistoryError(f"{self.name}: not a valid URL; {_ENCODING_ADVICE}", _BAD_URL) from None
        # Without prepared statements, a pooler such as PgBouncer can be used.
        return psycopg.connect(**settings, autocommit=True, prepare_threshold=None)

    def _disconnect(self) -> None:
        if "_connection" in vars(self):
            self._connection.close()
            del self._connection


def _select_latest(query: Query) -> tuple[sql.Composed, list[object]]:
    """Runs without a series or a repository are selected separately, so that each part is one index scan."""
    parts: list[dict[str, str]] = [{"id": query.id} if query.id else {}]
    for column, value in (("series", query.series), ("repository", (query.repository or "").lower())):
        if value:
            parts = [part | {column: wanted} for part in parts for wanted in (value, "")]

    selects: list[sql.Composed] = []
    parameters: list[object] = []
    for part in parts:
        conditions = [sql.SQL("{} = %s").format(sql.Identifier(column)) for column in part]
        conditions.append(sql.SQL("date >= {}").format(sql.Placeholder()))
        selects.append(sql.SQL(_LATEST).format(sql.SQL(" AND ").join(conditions)))
        parameters += [*part.values(), query.since or "-infinity", query.last]
    statement = sql.SQL("SELECT key, run FROM ({}) AS found ORDER BY date, position")
    return statement.format(sql.SQL(" UNION ALL ").join(selects)), parameters


def _classify(error: Exception) -> _DatabaseFault:
    code = getattr(error, "sqlstate", None)
    if code:
        return next((fault for starts, fault in _FAULTS_BY_CODE if code.startswith(starts)), _UNKNOWN_FAULT)
    text = re.sub(r""""[^"\n]*"|'[^'\n]*'""", "", str(error))  # a host, a user or a database can have any name
    return next((fault for pattern, fault in _FAULTS_BY_TEXT if re.search(pattern, text)), _UNKNOWN_FAULT)


def _sql(name: str) -> bytes:
    return files(__package__).joinpath(f"{name}.sql").read_bytes()
