"""A history in PostgreSQL, for many repositories at once. The database adds up `spend` itself."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import cached_property
from importlib.resources import files
from itertools import product
from typing import Any, NamedTuple, TypeVar, get_args
from urllib.parse import unquote
from uuid import uuid4

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict

from ci_bench.core.errors import HistoryError
from ci_bench.core.place import DEFAULT_SERIES
from ci_bench.core.retry import max_wait_seconds, retry
from ci_bench.core.run import MISSING_SPEND, UNIX_EPOCH, Outcome, Run
from ci_bench.core.text import clean, without_secrets
from ci_bench.history.ledger import Changes, tidy, unique_runs
from ci_bench.history.run_lines import NEWER_FORMAT, decode_lines, encode, updated_line
from ci_bench.history.store import Added, History, Planner, Query
from ci_bench.history.sums import (
    UNKNOWN_MODEL,
    CostTotals,
    DailySums,
    JobKey,
    SampleQuery,
    SumKey,
    SumsQuery,
    max_sampled_hash,
    sum_runs,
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

# Version 2 has the same table as version 1. It differs in that the ledger has been applied to all of its rows.
_VERSION = 2
_CREATE_TABLES = """
    CREATE TABLE IF NOT EXISTS ci_bench_schema (version integer PRIMARY KEY);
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
    CREATE INDEX ON ci_bench_runs (id);
    INSERT INTO ci_bench_schema VALUES (1)
"""
# A replaced row is marked in its key. That needs neither the privilege DELETE nor a change to the table.
_IS_CURRENT = "NOT starts_with(key, 'replaced:')"
_MARK_REPLACED = "UPDATE ci_bench_runs SET key = 'replaced:' || position WHERE key = ANY(%b::text[])"
# These search the text, since parsing fails on a row with certain escapes.
_SPANS_DAYS = "strpos(run::text, '\"cost_by_day\"') > 0"
_ENDED_AT = 'substring(run::text FROM \'"ended_at": ?"([^"]+)\') COLLATE "C"'

# to_regclass can answer from a cache, and so miss the tables that another writer made while this one waited.
_HAS_TABLES = "SELECT EXISTS (SELECT FROM pg_class WHERE relname = 'ci_bench_schema' AND pg_table_is_visible(oid))"
_MAY_MIGRATE = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = 'ci_bench_runs'::regclass"
_LACKS_VIEWS = "SELECT to_regclass('ci_bench_spend') IS NULL AND has_schema_privilege(current_schema(), 'CREATE')"
_REPEATED_IDS = f"SELECT id FROM ci_bench_runs WHERE {_IS_CURRENT} GROUP BY id HAVING count(*) > 1"
_WITH_IDS = f"""
    SELECT key, id, series, run::text FROM ci_bench_runs WHERE id = ANY(%b::text[]) AND {_IS_CURRENT} ORDER BY position
"""
_LATEST = f"""(
    SELECT date, position, key, run::text FROM ci_bench_runs WHERE {_IS_CURRENT} AND {{}}
    ORDER BY date DESC, position DESC LIMIT %s
)"""
_PAGE = f"SELECT key, run::text FROM ci_bench_runs WHERE key > %s AND {_IS_CURRENT} ORDER BY key LIMIT %s"
_OTHER_REPOSITORY = f"SELECT 1 FROM ci_bench_runs WHERE repository NOT IN ('', %s) AND {_IS_CURRENT} LIMIT 1"
_SAMPLE = f"""
    SELECT key, run::text FROM ci_bench_runs
    WHERE repository = %s AND series = ANY(%s) AND date >= %s AND date < %s AND {_IS_CURRENT}
        AND substr(sha256(convert_to(id, 'UTF8')), 1, 4) <= %s
    ORDER BY date, position
"""
_UPDATE = "UPDATE ci_bench_runs SET series = %s, repository = %s, date = %s, run = %s WHERE key = %s"
_INSERT = """
    INSERT INTO ci_bench_runs (key, id, series, repository, date, run)
    SELECT key, id, series, repository, date, run::json
    FROM unnest(%b::text[], %b::text[], %b::text[], %b::text[], %b::timestamptz[], %b::text[])
        AS given (key, id, series, repository, date, run)
"""


class _Row(NamedTuple):
    key: str
    id: str
    series: str
    text: str


class _DatabaseFault(NamedTuple):
    cause: str  # a public comment shows it
    advice: str
    is_transient: bool = False


_CHECK_THE_SERVER = "check the host and the port, and that the server is running"
_DROPPED = _DatabaseFault("the connection to the database was dropped", "try again", is_transient=True)
_BUSY = _DatabaseFault("the database is restarting or has no free connection", "try again later", is_transient=True)
_REFUSED = _DatabaseFault("the database refused the credentials", "check the user and the password in the URL")
_NO_PRIVILEGE = _DatabaseFault("the database user lacks a privilege", "grant it, or use another user")
_UNKNOWN_FAULT = _DatabaseFault("the database reported an error", "look for the reason in the server's log")

# By the start of the SQLSTATE; the first match wins.
_FAULTS_BY_CODE = (
    (("08", "57P"), _DROPPED),
    (("53100",), _DatabaseFault("the database's disk is full", "free some space there")),
    (("53300",), _BUSY),
    (("40001", "40P01"), _DatabaseFault("the write conflicted with another one", "try again", is_transient=True)),
    (("57014", "55P03"), _DatabaseFault("the database timed out", "try again later")),  # the wait was long enough
    (("42501",), _NO_PRIVILEGE),
    (("25006",), _DatabaseFault("the database is read-only", "use the primary server, and a user who may write")),
    (("28",), _REFUSED),
)
# A failure to connect has no code.
_FAULTS_BY_TEXT = (
    (r"authentication failed|no password supplied|pg_hba\.conf|not permitted to log in|role +does not", _REFUSED),
    (r"permission denied for database", _NO_PRIVILEGE),
    (r"database +does not exist", _DatabaseFault("the database was not found", "create it, or correct the URL")),
    (r"too many (clients|connections)|connection slots|database system is", _BUSY),
    (r"certificate", _DatabaseFault("the database's certificate cannot be verified", "set `sslrootcert` in the URL")),
    (r"timeout expired|timed out", _DatabaseFault("the database timed out", _CHECK_THE_SERVER, is_transient=True)),
    (r"closed|connection is lost|reset by peer|EOF detected|unexpected eof|Broken pipe|terminating conn", _DROPPED),
    (
        r"refused|unreachable|No route|resolve host|translate host|not known|name resolution|No such file",
        _DatabaseFault("the database cannot be reached", _CHECK_THE_SERVER, is_transient=True),
    ),
)


class PostgresHistory(History):
    def __init__(self, url: str) -> None:
        super().__init__(without_secrets(url))
        self._url = url
        self._passwords = re.findall(r"(?s)://[^:/@]*:(.+)@", url) + re.findall(r"(?i)password=([^&]+)", url)
        # libpq would take the rest of such a password for a host or a database, and repeat it in its errors.
        if re.match(r"[^/]*//[^?]*[@/][^?]*@", url):
            raise HistoryError(f"{self.name}: not a valid URL; {_ENCODING_ADVICE}", _BAD_URL)

    def __exit__(self, *exception: object) -> None:
        self._disconnect()

    def _read(self, query: Query) -> list[Run]:
        """Rows that do not count, or do not match `query.fields`, use up the limit. So it grows until it is met."""
        limit = query.last
        while True:
            wider = query._replace(last=limit, fields=())
            rows = dict(self._fetch(*_select_latest(wider)))
            runs = query.answer(wider.answer(unique_runs(self._decode(rows).values())))
            if not limit or len(runs) == query.last or len(rows) < limit:
                return runs
            limit *= 3

    def records(self) -> Iterator[Run]:
        last_key = ""
        while rows := dict(self._fetch(_PAGE, [last_key, _BATCH_ROWS])):
            yield from self._decode(rows).values()
            last_key = next(reversed(rows))

    def owns_unnamed_runs(self, repository: str) -> bool:
        return not self._fetch(_OTHER_REPOSITORY, [repository.lower()])

    def sums(self, breakdown: SumsQuery) -> DailySums:
        parameters = {
            "start": breakdown.days.start,
            "end": breakdown.days.end,
            "repository": (breakdown.repository or "").lower(),
            "by_model": breakdown.by_model,
            "by_pull_request": breakdown.by_pull_request,
            "by_task": breakdown.by_task,
            "by_result": breakdown.by_result,
            "outcomes": list(get_args(Outcome)),
            "missing_spend": sorted(MISSING_SPEND),
            "unknown_model": UNKNOWN_MODEL,
        }
        cells: dict[SumKey, CostTotals] = {}
        unsummed_rows = {}
        for row in self._fetch(_sql("sums"), parameters):
            day, repository, series, pull_request, task, outcome, passed, model, *totals, key, run = row
            if key is None:
                cell = SumKey(
                    day, JobKey(repository, series or DEFAULT_SERIES), pull_request, task, outcome, passed, model
                )
                cells.setdefault(cell, CostTotals()).add(CostTotals(*map(int, totals)))
            else:
                unsummed_rows[key] = run
        return sum_runs(unique_runs(self._decode(unsummed_rows).values()), breakdown, DailySums(cells))

    def sample(self, wanted: SampleQuery) -> list[Run]:
        parameters = []
        for (repository, series), share in wanted.shares.items():
            names = [series, ""] if series == DEFAULT_SERIES else [series]
            parameters.append([repository, names, wanted.since, wanted.until, max_sampled_hash(share)])
        return unique_runs(self._decode(dict(self._fetch(_SAMPLE, *parameters))).values())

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

    def _add(self, runs: Iterable[Run], planner: Planner) -> Added:
        incoming = planner.group(runs)
        added = Added()

        def write() -> None:
            nonlocal added
            self._connection.execute("SELECT pg_advisory_xact_lock(%s)", [_WRITERS_LOCK])
            self._migrate()
            this_try = Added()
            for ids in _in_batches(list(incoming)):
                for changes in self._add_batch({id: incoming[id] for id in ids}, planner):
                    this_try = this_try.plus(changes)
            added = max(added, this_try)  # a commit can succeed and lose its reply

        self._in_transaction(write, "written")
        return added

    def _add_batch(self, incoming: dict[str, list[Run]], planner: Planner) -> list[Changes]:
        rows = self._rows_with_ids(list(incoming))
        runs = self._decode({row.key: row.text for row in rows})
        stored: dict[str, list[_Row]] = defaultdict(list)
        edits: dict[_Row, Run | None] = {}
        for row in rows:
            if row.key in runs:
                stored[row.id].append(row)
            elif any(row.series == (run.series or "") for run in incoming[row.id]):
                edits[row] = None  # recording a run again mends its damaged row

        planned = []
        for id, records in incoming.items():
            planned.append(planner.plan([runs[row.key] for row in stored[id]], records))
            edits.update({stored[id][index]: run for index, run in planned[-1].edits.items()})
        self._apply(edits)
        new_rows = [(uuid4().hex, run.id, *_columns(run), encode(run)) for each in planned for run in each.added]
        if new_rows:
            self._connection.execute(_INSERT, list(map(list, zip(*new_rows, strict=True))))
        return planned

    def _rows_with_ids(self, ids: list[str]) -> list[_Row]:
        return list(map(_Row._make, self._connection.execute(_WITH_IDS, [ids])))

    def _apply(self, edits: dict[_Row, Run | None]) -> None:
        for row, run in edits.items():
            if run:
                self._connection.execute(_UPDATE, [*_columns(run), updated_line(row.text, run), row.key])
        if replaced := [row.key for row, run in edits.items() if run is None]:
            self._connection.execute(_MARK_REPLACED, [replaced])

    def _schema_version(self) -> int:
        [(exists,)] = self._connection.execute(_HAS_TABLES)
        if not exists:
            return 0
        [(version,)] = self._connection.execute("SELECT coalesce(max(version), 0) FROM ci_bench_schema")
        if version > _VERSION:
            message = f"{self.name}: the table has version {version}, from a newer ci-bench; upgrade ci-bench"
            raise HistoryError(message, NEWER_FORMAT)
        return int(version)

    def _migrate(self) -> None:
        """Only the table's owner migrates it. Other writers still store their runs, and readers cope with version 1."""
        database, version = self._connection, self._schema_version()
        if not version:
            database.execute(_CREATE_TABLES)
        [(may_migrate,)] = database.execute(_MAY_MIGRATE) if version < _VERSION else [(False,)]
        if may_migrate:
            for ids in _in_batches([id for (id,) in database.execute(_REPEATED_IDS)]):
                rows = {row.key: row for row in self._rows_with_ids(ids)}
                runs = self._decode({key: row.text for key, row in rows.items()})
                keys = list(runs)
                self._apply({rows[keys[index]]: run for index, run in tidy(list(runs.values())).items()})
            database.execute(f"CREATE INDEX ON ci_bench_runs (date) WHERE {_SPANS_DAYS}")
            database.execute("INSERT INTO ci_bench_schema VALUES (%s)", [_VERSION])
        if may_migrate or (version == _VERSION and database.execute(_LACKS_VIEWS).fetchone() == (True,)):
            self._create_views()

    def _create_views(self) -> None:
        try:
            with self._connection.transaction():
                self._connection.execute(_sql("views"))
        except (psycopg.ProgrammingError, psycopg.NotSupportedError) as error:
            advice = "Drop `ci_bench_records` with CASCADE, so that the next write can create them"
            log.warning("The views for dashboards were not created: %s. %s", clean(str(error), 200), advice)

    def _in_transaction(self, work: Callable[[], _Result], action: str) -> _Result:
        """Runs `work` in a transaction. After a transient fault, repeats it on a new connection."""

        def attempt() -> _Result:
            with self._connection.transaction():
                self._connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
                self._connection.execute("SET LOCAL statement_timeout = '10min'")
                if seconds := max_wait_seconds.get():
                    self._connection.execute("SELECT set_config('lock_timeout', %s, true)", [f"{seconds}s"])
                return work()

        def pause_after(error: Exception, tries: int) -> float | None:
            self._disconnect()
            if tries > len(_PAUSES_SECONDS) or not _classify(error).is_transient:
                return None
            return _PAUSES_SECONDS[tries - 1]

        try:
            return retry(attempt, (psycopg.Error, UnicodeError), pause_after)
        except (psycopg.Error, UnicodeError) as error:
            fault, detail = _classify(error), str(error).replace(self._url, self.name)
            for password in self._passwords:
                detail = detail.replace(password, "***").replace(unquote(password), "***")
            message = f"{self.name}: the history cannot be {action}: {fault.cause}; {fault.advice}"
            raise HistoryError(f"{message} ({clean(detail, 400)})", fault.cause) from None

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
    """Runs without a job name or a repository are selected separately, so that each part is one index scan."""
    parts: list[dict[str, str]] = [{"id": query.id} if query.id else {}]
    for column, value in (("series", query.series), ("repository", (query.repository or "").lower())):
        if value:
            parts = [part | {column: wanted} for part in parts for wanted in (value, "")]

    periods: dict[str, list[object]] = {"date >= %s": [query.since or "-infinity"]}
    if query.since:
        periods[f"date < %s AND {_SPANS_DAYS} AND {_ENDED_AT} >= %s"] = [query.since, query.since.date().isoformat()]

    selects: list[sql.Composed] = []
    parameters: list[object] = []
    for part, (period, bounds) in product(parts, periods.items()):
        conditions = [sql.SQL("{} = %s").format(sql.Identifier(column)) for column in part]
        selects.append(sql.SQL(_LATEST).format(sql.SQL(" AND ").join([*conditions, sql.SQL(period)])))
        parameters += [*part.values(), *bounds, query.last]
    statement = sql.SQL("SELECT key, run FROM ({}) AS found ORDER BY date, position")
    return statement.format(sql.SQL(" UNION ALL ").join(selects)), parameters


def _columns(run: Run) -> tuple[str, str, datetime]:
    return run.series or "", run.scope, run.date or UNIX_EPOCH


def _in_batches(ids: list[str]) -> Iterator[list[str]]:
    return (ids[start : start + _BATCH_ROWS] for start in range(0, len(ids), _BATCH_ROWS))


def _classify(error: Exception) -> _DatabaseFault:
    code = getattr(error, "sqlstate", None)
    if code:
        return next((fault for starts, fault in _FAULTS_BY_CODE if code.startswith(starts)), _UNKNOWN_FAULT)
    text = re.sub(r""""[^"\n]*"|'[^'\n]*'""", "", str(error))  # a host, a user or a database can have any name
    return next((fault for pattern, fault in _FAULTS_BY_TEXT if re.search(pattern, text)), _UNKNOWN_FAULT)


def _sql(name: str) -> bytes:
    return files(__package__).joinpath(f"{name}.sql").read_bytes()
