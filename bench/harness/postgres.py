"""PostgreSQL in single-user mode: one process, no socket, and all of its work in private memory."""

import os
import pwd
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from .cache import cached, prepare
from .child import Child, Record
from .session import WARM_UP, Program
from .setup import BenchError, Setup

# Rows of 1 KiB. Each costs a miss or so, and many more would make a round take minutes.
TABLES = """\
CREATE TABLE orders AS SELECT n AS id, abs(hashint4(n) % {rows}) + 1 AS parent, \
  md5(n::text) AS code, repeat(md5((-n)::text), 29) AS note FROM generate_series(1, {rows}) n
VACUUM (FREEZE, ANALYZE)
"""

# The sums depend on the order of the rows, and on which were paired.
QUERIES = {
    WARM_UP: "SELECT count(*) AS digest FROM orders",
    "sort": "SELECT sum(place * hashtext(note)) AS digest "
    "FROM (SELECT note, row_number() OVER (ORDER BY code) AS place FROM orders) sorted",
    "join": "SELECT sum(child.id::bigint * hashtext(child.note || orders.note)) AS digest "
    "FROM orders child JOIN orders ON orders.id = child.parent",
}

SETTINGS = [
    "shared_buffers=16MB",
    "work_mem=2GB",
    # A query that would spill to files fails.
    "temp_file_limit=0",
    "enable_mergejoin=off",
    "enable_nestloop=off",
    "jit=off",
    "fsync=off",
    "exit_on_error=on",
]

DIGEST = re.compile(r'digest = "(-?\d+)"')


def programs_folder() -> Path:
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"))
    if not found:
        raise BenchError("PostgreSQL is not installed; see scripts/packages")
    return found[-1].parent


def as_nobody(name: str) -> list[str]:
    """PostgreSQL refuses root. The capability lets it reach the shim and its data in any home."""
    user = pwd.getpwnam("nobody")
    identity = [f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
    reach = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    return ["setpriv", *identity, *reach, str(programs_folder() / name)]


def backend(data: Path) -> list[str]:
    settings = [f"--{setting}" for setting in SETTINGS]
    return [*as_nobody("postgres"), "--single", "-D", str(data), *settings, "postgres"]


def give_to_nobody(folder: Path) -> None:
    user = pwd.getpwnam("nobody")
    for path in [folder, *folder.rglob("*")]:
        os.chown(path, user.pw_uid, user.pw_gid)


def ask(postgres: Child, task: str) -> Record:
    start = time.perf_counter()
    postgres.write_line(QUERIES[task])
    while not (found := DIGEST.search(postgres.read_line())):
        pass
    return {"seconds": time.perf_counter() - start, "digest": found[1]}


@contextmanager
def postgres_program(setup: Setup, task: str) -> Iterator[Program]:
    tables = TABLES.format(rows=40_000 if setup.smoke else 300_000)

    def create(folder: Path) -> None:
        folder.mkdir(mode=0o700)
        give_to_nobody(folder)
        prepare(setup, [*as_nobody("initdb"), "--no-locale", "--no-sync", "--auth=reject", folder])
        # A log of the writes would double the folder.
        quiet = ["--wal_level=minimal", "--max_wal_senders=0"]
        *command, database = backend(folder)
        prepare(setup, [*command, *quiet, database], tables)

    original = cached("postgres", f"{programs_folder()} {tables}", create)
    with TemporaryDirectory(dir=setup.scratch) as name:
        data = Path(shutil.copytree(original, Path(name) / "data"))
        give_to_nobody(data)
        yield Program(backend(data), (task,), ask)
