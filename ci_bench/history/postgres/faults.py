"""Tells from psycopg's error why PostgreSQL failed, and whether another try can help."""

import re
from typing import NamedTuple


class Fault(NamedTuple):
    cause: str  # a public comment shows it
    is_transient: bool = False


_TIMED_OUT = Fault("the database timed out", is_transient=True)
_DROPPED = Fault("the connection to the database was dropped", is_transient=True)
_BUSY = Fault("the database is restarting or has no free connection", is_transient=True)
_REFUSED = Fault("the database refused the credentials")

# By the start of the SQLSTATE; the first match wins.
_BY_CODE = (
    (("08", "57P"), _DROPPED),
    (("53100",), Fault("the database's disk is full")),
    (("53300",), _BUSY),
    (("40001", "40P01"), Fault("the database met a conflict with another writer", is_transient=True)),
    (("57014", "55P03"), Fault("the database timed out")),  # the wait was long enough
    (("42501",), Fault("the database user lacks a privilege")),
    (("25006",), Fault("the database is read-only")),
    (("28",), _REFUSED),
)
# A failure to connect has no code.
_BY_TEXT = (
    (r"authentication failed|no password supplied|pg_hba\.conf|not permitted to log in|role +does not", _REFUSED),
    (r"permission denied for database", Fault("the database user lacks a privilege")),
    (r"database +does not exist", Fault("the database was not found")),
    (r"too many (clients|connections)|connection slots|database system is", _BUSY),
    (r"certificate", Fault("the database's certificate cannot be verified")),
    (r"timeout expired|timed out", _TIMED_OUT),
    (r"closed|connection is lost|reset by peer|EOF detected|unexpected eof|Broken pipe|terminating conn", _DROPPED),
    (
        r"refused|unreachable|No route|resolve host|translate host|not known|name resolution|No such file",
        Fault("the database cannot be reached", is_transient=True),
    ),
)
_OTHER = Fault("the database reported an error")


def fault_of(error: Exception) -> Fault:
    code = getattr(error, "sqlstate", None)
    if code:
        return next((fault for starts, fault in _BY_CODE if code.startswith(starts)), _OTHER)
    text = re.sub(r""""[^"\n]*"|'[^'\n]*'""", "", str(error))  # a host, a user or a database can have any name
    return next((fault for pattern, fault in _BY_TEXT if re.search(pattern, text)), _OTHER)
