"""TPC-H's queries in DuckDB, on tables loaded into memory from the Parquet files in FOLDER."""

import sys
from pathlib import Path
from typing import Any

import duckdb
from tasks import ALL_BUT_ONE, CORES, serve


def main(folder: Path) -> None:
    # With nowhere to spill to, everything stays on the heap.
    database = duckdb.connect(config={"temp_directory": "", "autoinstall_known_extensions": False})
    database.execute("SET enable_progress_bar = false")
    for table in sorted(folder.glob("*.parquet")):
        database.execute(f"CREATE TABLE {table.stem} AS FROM read_parquet(?)", [str(table)])
    queries = Path(__file__).with_name("tpch.sql").read_text().split(";")[:-1]

    def run(chosen: list[str], threads: int) -> list[Any]:
        database.execute(f"SET threads = {threads}")
        answers = [database.execute(query).fetchall() for query in chosen]
        if not all(answers):
            raise RuntimeError(f"query {answers.index([]) + 1} found no rows")
        return answers

    tasks = {
        "warm-up": lambda: run(queries[:3], CORES),
        "all-cores": lambda: run(queries, CORES),
        "all-but-one": lambda: run(queries, ALL_BUT_ONE),
    }
    serve(tasks, lambda answers: repr(answers).encode())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
