"""A history in PostgreSQL, for many repositories at once."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict

from ci_bench.errors import HistoryError
from ci_bench.history.codec import lines
from ci_bench.history.protocol import History, Query, by_key, changes
from ci_bench.model.run import LONG_AGO, Run, oldest_first
from ci_bench.text.escape import clean, without_secrets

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
_WRITERS_LOCK = int.from_bytes(b"ci-bench")
_ENCODING_ADVICE = "in the user and the password, percent-encode @ / ? & # and % (an @ is %40)"
_BATCH = 5000
_LATEST = "(SELECT date, position, run::text FROM ci_bench_runs WHERE {} ORDER BY date DESC, position DESC LIMIT %s)"
_INSERT = """
    INSERT INTO ci_bench_runs (key, id, series, repository, date, run)
    SELECT key, id, series, repository, date, run::json
    FROM unnest(%b::text[], %b::text[], %b::text[], %b::text[], %b::timestamptz[], %b::text[])
        AS given (key, id, series, repository, date, run)
"""


class PostgresHistory(History):
    def __init__(self, url: str) -> None:
        self.name, self._url = without_secrets(url), url
        self._passwords = re.findall(r"(?s)://[^:/@]*:(.+)@", url) + re.findall(r"(?i)password=([^&]+)", url)
        # libpq would take the rest of such a password for a host or a database, and repeat it in its errors.
        if re.match(r"[^/]*//[^?]*[@/][^?]*@", url):
            raise HistoryError(f"{self.name}: {_ENCODING_ADVICE}")

    def __exit__(self, *exception: object) -> None:
        if "_connection" in vars(self):
            self._connection.close()

    @cached_property
    def _connection(self) -> psycopg.Connection[tuple[Any, ...]]:
        settings: dict[str, Any] = {"connect_timeout": 15, "application_name": "ci-bench", "client_encoding": "utf8"}
        try:
            settings |= conninfo_to_dict(self._url)
        except psycopg.Error:  # whose message quotes the part that it stumbled on
            raise HistoryError(f"{self.name}: not a valid URL; {_ENCODING_ADVICE}") from None
        # Without prepared statements, a pooler such as PgBouncer can stand in between.
        return psycopg.connect(**settings, autocommit=True, prepare_threshold=None)

    @contextmanager
    def _transaction(self, doing: str) -> Iterator[psycopg.Connection[tuple[Any, ...]]]:
        try:
            with self._connection.transaction():
                self._connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
                self._connection.execute("SET LOCAL statement_timeout = '10min'")
                yield self._connection
        except (psycopg.Error, UnicodeError) as error:
            message = str(error).replace(self._url, self.name)
            for password in self._passwords:
                message = message.replace(password, "***").replace(unquote(password), "***")
            raise HistoryError(f"{self.name}: the history cannot be {doing}: {clean(message, 400)}") from None

    def _version(self) -> int:
        [(exists,)] = self._connection.execute("SELECT to_regclass('ci_bench_schema') IS NOT NULL")
        if not exists:
            return 0
        [(version,)] = self._connection.execute("SELECT coalesce(max(version), 0) FROM ci_bench_schema")
        if version > len(_MIGRATIONS):
            raise HistoryError(f"{self.name}: the table has version {version}, from a newer ci-bench; upgrade this one")
        return int(version)

    def read(self, query: Query) -> list[Run]:
        return query.answer(lines.decode_history(self._stored_lines(query), self.name).values())

    def read_whole(self) -> list[Run]:
        runs = lines.decode_history(self._stored_lines(Query()), self.name, keep_later_fields=True)
        return oldest_first(runs.values())

    def _stored_lines(self, query: Query) -> Iterator[str]:
        statement, parameters = _select(query)
        with self._transaction("read") as database:
            rows = database.execute(statement, parameters) if self._version() else ()
        return (text for (text,) in rows)

    def add(self, runs: Sequence[Run]) -> int:
        unique, added = list(by_key(runs).items()), 0
        with self._transaction("written") as database:
            database.execute("SELECT pg_advisory_xact_lock(%s)", [_WRITERS_LOCK])
            self._migrate()
            for start in range(0, len(unique), _BATCH):
                added += self._add_batch(dict(unique[start : start + _BATCH]))
        return added

    def _migrate(self) -> None:
        version = self._version()
        if not version:
            self._connection.execute("CREATE TABLE IF NOT EXISTS ci_bench_schema (version integer PRIMARY KEY)")
        for reached, migration in enumerate(_MIGRATIONS[version:], version + 1):
            self._connection.execute(migration)
            self._connection.execute("INSERT INTO ci_bench_schema VALUES (%s)", [reached])

    def _add_batch(self, runs: dict[str, Run]) -> int:
        database = self._connection
        found = database.execute("SELECT key, run::text FROM ci_bench_runs WHERE key = ANY(%b::text[])", [list(runs)])
        stored = dict(found.fetchall())
        new, updated = changes(runs, {key: lines.decode(text) for key, text in stored.items()})
        for key, run in updated.items():
            database.execute("UPDATE ci_bench_runs SET run = %s WHERE key = %s", [lines.updated(stored[key], run), key])
        if new:
            rows = [
                (key, run.id, run.series or "", run.scope, run.date or LONG_AGO, lines.encode(run))
                for key, run in new.items()
            ]
            database.execute(_INSERT, list(map(list, zip(*rows, strict=True))))
        return len(new)


def _select(query: Query) -> tuple[sql.Composed, list[object]]:
    """Runs without a series or a repository are asked for apart, so that each part is one walk down an index."""
    parts: list[dict[str, str]] = [{"id": query.id} if query.id else {}]
    for column, value in (("series", query.series), ("repository", (query.repository or "").lower())):
        if value:
            parts = [part | {column: wanted} for part in parts for wanted in (value, "")]

    selects: list[sql.Composed] = []
    parameters: list[object] = []
    for part in parts:
        conditions = [sql.SQL("{} = %s").format(sql.Identifier(column)) for column in part]
        selects.append(sql.SQL(_LATEST).format(sql.SQL(" AND ").join([sql.SQL("true"), *conditions])))
        parameters += [*part.values(), query.last]
    statement = sql.SQL("SELECT run FROM ({}) AS found ORDER BY date, position")
    return statement.format(sql.SQL(" UNION ALL ").join(selects)), parameters
