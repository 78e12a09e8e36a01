"""Writes a 1 GB server log, and reports the most memory that `afs tune` takes to read it."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import TextIO

from harness import AFS, server

SIZE = 1 << 30
# A child of its own, so that the figure is the command's alone.
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
)


def write(log: TextIO) -> int:
    """Bound values, lists of any length, ever new clients and cursors, and statements that never repeat."""
    rng, written, records = random.Random(0), 0, 0
    columns = ", ".join(f"id AS column_number_{number}" for number in range(12))
    while written < SIZE:
        records += 1
        prefix = f"2025-01-02 03:04:05.678 UTC [{records // 20}] postgres@shop "
        timed = f"{prefix}LOG:  duration: {rng.random() * 5:.3f} ms  "
        if records % 10 == 0:
            record = f'{timed}statement: DECLARE "c{records}" CURSOR FOR SELECT {columns}, 1 AS x{records} FROM item\n'
        elif records % 2 == 0:
            ids = ", ".join(["7"] * rng.randint(1, 40))
            record = f"{timed}statement: SELECT {columns}\n\tFROM item WHERE id IN ({ids})\n"
        else:
            record = f"{timed}execute <unnamed>: SELECT {columns} FROM item WHERE id = $1\n"
            record += f"{prefix}DETAIL:  parameters: $1 = '{records}'\n"
        written += log.write(record)
    return records


def main() -> None:
    with server() as postgres, tempfile.TemporaryDirectory() as folder:
        postgres.create("shop", "CREATE TABLE item (id int PRIMARY KEY)")
        path = Path(folder) / "postgresql.log"
        with path.open("w") as log:
            records = write(log)
        command = [
            str(AFS),
            "tune",
            str(path),
            "--db",
            postgres.url("shop"),
            "--kinds",
            "none",
            "--top",
            "5",
            "-q",
        ]
        started = time.perf_counter()
        peak = subprocess.check_output([sys.executable, "-c", PEAK, *command], cwd=folder, text=True)
        print(
            f"{records:,} statements in {time.perf_counter() - started:.0f} s, at most {float(peak):.0f} MB"
        )


if __name__ == "__main__":
    main()
