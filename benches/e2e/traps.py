"""traps.py FOLDER [PART]...: `afs verify` on each trap: `alone`, in a `wide` schema, and the right ones on a `busy` machine;
and its memory on a `large` result."""

import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from harness import Server, afs, busy_machine, server

LARGE = 10_000_000
REPEATS = 20
# A thousand tables, each pointing at two earlier ones. Every tenth gets a key to a table of the trap's.
WIDE = """SELECT format('CREATE TABLE wide_%s (id int PRIMARY KEY, name text, a int REFERENCES wide_%s, b int REFERENCES wide_%s)',
                     n, n / 2, n / 7) FROM generate_series(0, 999) n \\gexec"""
TIED = """SELECT format('ALTER TABLE wide_%s ADD FOREIGN KEY (a) REFERENCES %s', n, conrelid::regclass)
    FROM pg_constraint JOIN pg_attribute ON (attrelid, ARRAY[attnum]) = (conrelid, conkey), generate_series(0, 999, 10) n
    WHERE contype = 'p' AND atttypid = 'int'::regtype AND conname NOT LIKE 'wide%' \\gexec"""


def is_right(trap: Path) -> bool:
    return (trap / "about.txt").read_text().startswith("equivalent: yes")


def verify(postgres: Server, trap: Path) -> Any:
    files = trap / "original.sql", trap / "rewrite.sql"
    return afs("verify", *files, "--db", postgres.url("trap"), statuses=(0, 3, 4))


def shows_difference(postgres: Server, trap: Path, witness: list[str]) -> bool:
    """Whether psql prints two answers on the witness, in an empty copy of the schema."""
    setup = re.sub(r"\bINSERT [^;]*;", "", (trap / "setup.sql").read_text())
    postgres.create("empty", "\n".join([setup, *witness]))
    answers = {postgres.psql("empty", (trap / "original.sql").read_text())}
    try:
        answers.add(postgres.psql("empty", (trap / "rewrite.sql").read_text()))
    except subprocess.CalledProcessError as error:
        answers.add(str(error))
    postgres.drop("empty")
    return len(answers) == 2


def traps(postgres: Server, folder: Path, template: str) -> None:
    times, right = [], 0
    for trap in sorted(folder.resolve().iterdir()):
        postgres.create("trap", (trap / "setup.sql").read_text(), template)
        postgres.psql("trap", TIED if template == "wide" else "")
        started = time.perf_counter()
        result = verify(postgres, trap)
        times.append(time.perf_counter() - started)
        postgres.drop("trap")
        if is_right(trap):
            right += result["verdict"] == "tested"
        else:
            right += bool(result["witness"]) and shows_difference(postgres, trap, result["witness"])
        print(
            f"{trap.name:32} {result['verdict']:10} {times[-1]:5.2f} s {result['search']['databases']:5} databases"
        )
    print(
        f"{right} of {len(times)} right; median {statistics.median(times):.2f} s, longest {max(times):.2f} s"
    )


def repeated(postgres: Server, folder: Path) -> None:
    for trap in filter(is_right, sorted(folder.resolve().iterdir())):
        postgres.create("trap", (trap / "setup.sql").read_text())
        with busy_machine():
            results = [verify(postgres, trap) for _ in range(REPEATS)]
        postgres.drop("trap")
        print(trap.name, dict(Counter((it["verdict"], it["search"]["databases"]) for it in results)))


def large_result(postgres: Server) -> None:
    """The costliest comparison: the rows tie, come in another order, and hold floats that round differently."""
    postgres.create("large", f"CREATE TABLE t AS SELECT generate_series(1, {LARGE}) AS n")
    with tempfile.TemporaryDirectory() as folder:
        original, rewrite = Path(folder) / "original.sql", Path(folder) / "rewrite.sql"
        original.write_text("SELECT n, n / 10::float8 AS x FROM t ORDER BY n / 1000")
        rewrite.write_text("SELECT n, n * 0.1::float8 AS x FROM t ORDER BY n / 1000, n DESC")
        started = time.perf_counter()
        # A private server would be a child of AFS, and count toward its memory.
        options = ["--fork", "template", "--statement-timeout", "10m"]
        result = afs("verify", original, rewrite, "--db", postgres.url("large"), *options)
    # The largest of all children so far, which can only overstate this one.
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(
        f"{result['data']['rows']} rows: {result['verdict']} in {time.perf_counter() - started:.0f} s, {peak:.0f} MB"
    )


def main(folder: Path, parts: list[str]) -> None:
    with server() as postgres:
        if "alone" in parts:
            traps(postgres, folder, "template0")
        if "wide" in parts:
            postgres.create("wide", WIDE)
            traps(postgres, folder, "wide")
        if "busy" in parts:
            repeated(postgres, folder)
        if "large" in parts:
            large_result(postgres)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["alone", "wide", "busy", "large"])
