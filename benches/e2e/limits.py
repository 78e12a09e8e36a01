"""Times each refusal of oversized or overnested input, from the command line and from Python.

Needs the `afs` package in the Python that runs it. Exits with 1 if a refusal is missing, takes over 2 s or
takes over 200 MB. The memory of a string that the caller made is not counted. Arguments pick cases by name.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness import AFS, server

SCRIPT = Path(__file__).resolve()
GB = 1 << 30
DEPTH = 100_000
MOST_SECONDS = 2.0
MOST_MB = 200.0

# What comes first, what opens a level, the middle, and what closes a level.
SHAPES = {
    "parentheses": ("SELECT ", "(", "1", ")"),
    "subqueries": ("SELECT ", "(SELECT ", "1", ")"),
    "case": ("SELECT ", "CASE WHEN true THEN ", "1", " END"),
    "not": ("SELECT ", "NOT ", "true", ""),
    "minus": ("SELECT ", "- ", "a FROM t", ""),
    "sum": ("SELECT ", "a + ", "a FROM t", ""),
    "casts": ("SELECT ", "", "1", "::int"),
    "union": ("", "", "SELECT 1, 2", " UNION SELECT 1, 2"),
    "joins": ("", "", "SELECT 1 FROM t", " JOIN t ON true"),
}


@dataclass(frozen=True)
class Outcome:
    refused: bool
    message: str
    seconds: float
    mb: float


def nested(shape: str) -> str:
    head, opening, core, closing = SHAPES[shape]
    return head + opening * DEPTH + core + closing * DEPTH


def write_inputs() -> None:
    """Each large file starts as a real one would. Its end is a hole, so it takes no room."""
    starts = {
        "big.sql": "SELECT '",
        "big.json": '{"a": "',
        "big.jsonl": '{"a": 1}\n{"a": "',
        "big.csv": "query,calls\nSELECT '",
        "big.log": "LOG:  statement: SELECT '",
        "board/postgresql_big.jsonl": '{"a": "',
    }
    Path("board").mkdir()
    for name, start in starts.items():
        Path(name).write_text(start + "x" * (1 << 20))
        os.truncate(name, GB)
    for shape in SHAPES:
        Path(f"{shape}.sql").write_text(nested(shape))
    Path("deep.json").write_text('{"setup": ' * DEPTH + "1" + "}" * DEPTH)
    Path("small.sql").write_text("SELECT 1")
    Path("schema.sql").write_text("CREATE TABLE t (a int)")


def command(line: str, piped: str | None = None, statuses: tuple[int, ...] = (2,)) -> Outcome:
    """Runs `afs`, with a file through a pipe if one is named: a pipe does not tell its length."""
    feeder = subprocess.Popen(["cat", piped or os.devnull], stdout=subprocess.PIPE)
    with feeder, tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        child = subprocess.Popen(
            [AFS, "-q", *line.split()], stdin=feeder.stdout, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        return Outcome(child.returncode in statuses, output.read(500), seconds, usage.ru_maxrss / 1024)


def python(call: str, value: str = "None") -> Outcome:
    """Evaluates `call` in a new interpreter, with `value` as `x`."""
    done = subprocess.run([sys.executable, SCRIPT, "--call", call, value], capture_output=True, text=True)
    if done.returncode != 0:
        return Outcome(False, f"the interpreter ended with {done.returncode}: {done.stderr[-200:]}", 0, 0)
    return Outcome(**json.loads(done.stdout))


def evaluate(call: str, value: str) -> Outcome:
    import afs

    def peak_mb() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    names = {"afs": afs, "GB": GB, "nested": nested}
    at_start = peak_mb()
    names["x"] = eval(value, names)
    callers, started = peak_mb() - at_start, time.perf_counter()
    try:
        refused, message = False, repr(eval(call, names))
    except afs.AfsError as error:
        refused, message = isinstance(error, afs.InputError), str(error)
    return Outcome(refused, message[:500], time.perf_counter() - started, peak_mb() - callers)


def cases() -> Iterator[tuple[str, Callable[[], Outcome]]]:
    of_sql = ["optimize {}", "verify {} small.sql", "verify small.sql {} --schema schema.sql", "tune {}"]
    of_sql += ["verify small.sql small.sql --schema {}"]
    of_json = ["optimize small.sql --proposal {}", "tune small.sql --params {}", "recommend {}", "apply {}"]
    of_json += ["rollback {}", "report {}", "blackboard import {}"]
    lines = [line.format(f"{name}.sql") for line in of_sql for name in ["big", *SHAPES]]
    lines += [line.format(name) for line in of_json for name in ["big.json", "deep.json"]]
    lines += ["tune big.csv", "tune big.log", "blackboard import big.jsonl --engine e --benchmark b"]
    for line in lines:
        yield f"afs {line}", partial(command, line)
    piped = [(line, "big.sql") for line in of_sql] + [(line, "big.json") for line in [*of_json, "mcp"]]
    for line, name in [*piped, ("tune {}", "big.log"), ("tune {}", "big.csv")]:
        yield f"cat {name} | afs {line.format('-')}", partial(command, line.format("-"), name)
    check = "blackboard check --blackboard board"
    yield f"afs {check}", partial(command, check, statuses=(3,))

    of_text = ["afs.optimize(x)", "afs.verify(x, 'SELECT 1')", "afs.tune(x)", "afs.tune({'a': x})"]
    of_text += ["afs.verify('SELECT 1', 'SELECT 1', schema=x)"]
    large = ["'SELECT'.ljust(GB)", "'SELECT é'.ljust(GB)"]
    for call in of_text:
        for value in [*large, *(f"nested({shape!r})" for shape in SHAPES)]:
            yield f"{call}, x = {value}", partial(python, call, value)
    of_file = ["afs.optimize('SELECT 1', proposals=[x])", "afs.recommend(x)", "afs.apply(x)", "afs.report(x)"]
    for call in [*of_file, "afs.Blackboard().import_files(x)"]:
        for value in ["'big.json'", "'deep.json'"]:
            yield f"{call}, x = {value}", partial(python, call, value)
    for call in [*of_file, "afs.Blackboard().append(x)", "afs.optimize('SELECT $1', params=[x])"]:
        yield f"{call}, x holds 1 GB", partial(python, call, "{'query': 'x' * GB}")
    yield "afs.tune('big.sql')", partial(python, "afs.tune('big.sql')")


def main(picks: list[str]) -> int:
    missed = 0
    with server() as postgres, tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        postgres.create("limits", "CREATE TABLE t (a int)")
        os.environ["DATABASE_URL"] = postgres.url("limits")
        stack.callback(os.chdir, Path.cwd())
        os.chdir(folder)
        write_inputs()
        outcomes = []
        for name, run in cases():
            if picks and not any(pick in name for pick in picks):
                continue
            it = run()
            is_met = it.refused and it.seconds <= MOST_SECONDS and it.mb <= MOST_MB
            missed += not is_met
            outcomes.append(it)
            verdict, message = "ok" if is_met else "MISSED", " ".join(it.message.split())[:110]
            print(f"{verdict:6} {it.seconds:5.2f} s {it.mb:5.0f} MB  {name}: {message}", flush=True)
    slowest, largest = max(it.seconds for it in outcomes), max(it.mb for it in outcomes)
    print(f"{len(outcomes) - missed} of {len(outcomes)} met; at most {slowest:.2f} s and {largest:.0f} MB")
    return int(missed > 0)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--call"]:
        print(json.dumps(vars(evaluate(*sys.argv[2:]))))
    else:
        sys.exit(main(sys.argv[1:]))
