"""These tests need what .ci/run installs. Where it is missing they fail; they never skip."""

import os
import shutil
import socket
import subprocess
import tempfile
from itertools import count
from pathlib import Path

import psycopg
import pytest

pytest.register_assert_rewrite("tests.system.act")
from tests.system.act import act  # noqa: E402, F401 - a fixture

_databases = count()


@pytest.fixture(scope="session")
def cache_folder():
    return Path(os.environ["SYSTEM_TEST_CACHE"])


@pytest.fixture(scope="session")
def postgres_server():
    """A throwaway server on loopback. PostgreSQL refuses to run as root."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    user = "postgres" if os.geteuid() == 0 else None
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text("hunter2", encoding="utf-8")
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            subprocess.run([programs / program, "-D", "data", *arguments], cwd=folder, user=user, check=True)

        run(
            "initdb",
            "--username=ci",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",
        )
        run("pg_ctl", "start", "--log=log", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F")
        yield f"postgresql://ci:hunter2@127.0.0.1:{port}"
        run("pg_ctl", "stop", "--mode=immediate")


@pytest.fixture
def database(postgres_server):
    name = f"test_{next(_databases)}"
    with psycopg.connect(f"{postgres_server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{postgres_server}/{name}"
