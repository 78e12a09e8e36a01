"""traps.py FOLDER: the verdict and time of `afs verify` on each trap, then its memory on a large result."""

import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

from harness import Server, afs, server

LARGE = 10_000_000


def shows_difference(postgres: Server, trap: Path, witness: list[str]) -> bool:
    """Whether psql prints two answers on the witness, in an empty copy of the schema."""
    setup = (trap / "setup.sql").read_text().splitlines()
    postgres.create(
        "empty", "\n".join([*(line for line in setup if not line.startswith("INSERT")), *witness])
    )
    answers = {postgres.psql("empty", (trap / name).read_text()) for name in ("original.sql", "rewrite.sql")}
    postgres.drop("empty")
    return len(answers) == 2


def traps(postgres: Server, folder: Path) -> None:
    times, right = [], 0
    for trap in sorted(folder.resolve().iterdir()):
        postgres.create("trap", (trap / "setup.sql").read_text())
        files = trap / "original.sql", trap / "rewrite.sql"
        started = time.perf_counter()
        result = afs("verify", *files, "--db", postgres.url("trap"), statuses=(0, 3))
        times.append(time.perf_counter() - started)
        postgres.drop("trap")
        if (trap / "about.txt").read_text().startswith("equivalent: yes"):
            right += result["verdict"] == "tested"
        else:
            right += bool(result["witness"]) and shows_difference(postgres, trap, result["witness"])
        print(
            f"{trap.name:32} {result['verdict']:10} {times[-1]:5.2f} s {result['search']['databases']:5} databases"
        )
    print(
        f"{right} of {len(times)} right; median {statistics.median(times):.2f} s, longest {max(times):.2f} s"
    )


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


if __name__ == "__main__":
    with server() as running:
        traps(running, Path(sys.argv[1]))
        large_result(running)
