"""Concurrent DuckDB queries over Parquet files. A grant sets a query's threads, and a run timeout interrupts it.

It needs `pip install duckdb`, and writes its own synthetic data to a temporary folder.
"""

import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import duckdb

import forebay

POLICY = forebay.Policy.from_toml("""
pools.cores = { capacity = 4 }
groups.reports = { pool = "cores", max_grant = 2 }
groups.adhoc = { pool = "cores", capacity = 1, max_grant = 1, run_timeout = 1 }
rules = [{ match = { user = "dashboard" }, group = "reports" }]
default_group = "adhoc"
""")
REPORT = "SELECT count(*) FROM (SELECT shop, sum(amount) FROM read_parquet($files) GROUP BY shop)"
RUNAWAY = "SELECT sum(hash(a.amount + b.id)) FROM read_parquet($files) a, read_parquet($files) b"


def interrupt(db: duckdb.DuckDBPyConnection) -> None:
    """Until it is closed, because DuckDB forgets an interrupt that comes just before a query."""
    with suppress(duckdb.ConnectionException):
        while True:
            db.interrupt()
            time.sleep(0.01)


def query(gate: forebay.Gate, files: str, user: str, threads: int, sql: str) -> str:
    """Each query has an instance of its own, because DuckDB sets threads for a whole instance."""
    try:
        with gate.admit(user=user, units=threads) as permit, duckdb.connect(config={"threads": permit.granted}) as db:
            [(used,)] = db.execute("SELECT current_setting('threads')").fetchall()
            permit.on_stop(threading.Thread(target=interrupt, args=[db]).start)
            [(answer,)] = db.execute(sql, {"files": files}).fetchall()
    except duckdb.InterruptException:
        return f"{user} asked for {threads} threads, got {used}, and was stopped: {permit.reason}"
    return f"{user} asked for {threads} threads, got {used}, and found {answer} shops"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, forebay.Gate(POLICY) as gate, ThreadPoolExecutor(8) as clients:
        for month in range(4):
            sales = duckdb.sql("SELECT range AS id, range % 100 AS shop, range % 977 AS amount FROM range(250000)")
            sales.write_parquet(str(Path(folder, f"sales{month}.parquet")))
        files = str(Path(folder, "*.parquet"))
        requests = [("analyst", 8, RUNAWAY), *[("dashboard", threads, REPORT) for threads in (1, 2, 8, 8)]]
        for answer in [clients.submit(query, gate, files, *request) for request in requests]:
            print(answer.result())
        print("threads still granted:", gate.snapshot().pools["cores"].units)


if __name__ == "__main__":
    main()
