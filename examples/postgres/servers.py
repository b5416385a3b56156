"""Throwaway PostgreSQL servers on loopback, each in a temporary folder."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

MISSING = "PostgreSQL's server programs were not found; on Debian or Ubuntu, install the package postgresql"


def programs() -> Path | None:
    """The folder that has initdb and pg_ctl. Debian keeps it off the PATH."""
    found = shutil.which("initdb", path=os.pathsep.join([*os.get_exec_path(), *glob.glob("/usr/lib/postgresql/*/bin")]))
    return None if found is None else Path(found).resolve().parent


@contextmanager
def server() -> Iterator[str]:
    """Gives its connection string."""
    folder_of_programs = programs()
    if folder_of_programs is None:
        raise SystemExit(MISSING)
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        how: dict[str, Any] = {"check": True, "stdout": subprocess.DEVNULL, "cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(folder, "nobody")
            how["user"] = "nobody"
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        control = [folder_of_programs / "pg_ctl", "--pgdata", "data", "--wait"]
        options = f"-c port={port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync=off"
        subprocess.run([folder_of_programs / "initdb", "--no-sync", "-A", "trust", "-U", "demo", "data"], **how)
        subprocess.run([*control, "--log", "log", "--options", options, "start"], **how)
        try:
            yield f"postgresql://demo@127.0.0.1:{port}/postgres"
        finally:
            subprocess.run([*control, "--mode", "immediate", "stop"], **how)
