import collections
import fcntl
import json
import os
import signal
import subprocess
import sys
import threading
import warnings

import pytest

import afs

WRITER = """
import json, sys, afs
board, entry = afs.Blackboard(), json.loads(sys.argv[2])
for number in range(1000):
    entry["id"] = f"w{sys.argv[1]}_{number}"
    board.append(entry)
    print(entry["id"], flush=True)
"""


def test_every_acknowledged_entry_survives_writers_being_killed(attempt):
    template = attempt()
    # Many pages long, so that a kill can fall inside a write.
    template["base"]["original_sql"] = "SELECT 1 -- " + "x" * 9000
    line = [sys.executable, "-c", WRITER]
    writers = [
        subprocess.Popen([*line, str(number), json.dumps(template)], stdout=subprocess.PIPE, text=True)
        for number in range(8)
    ]
    acknowledged = []
    for writer, survives_for in zip(writers, [20, 100, 300], strict=False):
        acknowledged += [writer.stdout.readline().strip() for _ in range(survives_for)]
        writer.kill()
    for writer in writers:
        with writer:
            acknowledged += [line.strip() for line in writer.stdout if line.endswith("\n")]
    assert [writer.returncode for writer in writers] == [-signal.SIGKILL] * 3 + [0] * 5

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", afs.BlackboardWarning)
        found = afs.Blackboard().query(include_superseded=True)
    counts = collections.Counter(entry.id for entry in found if entry == {**template, "id": entry.id})
    assert counts.total() == len(found)
    assert {counts[name] for name in acknowledged} == {1}
    assert len(found.problems) <= 3


def test_a_waiting_call_lets_other_threads_run_and_stops_on_ctrl_c(samples):
    board = afs.Blackboard("b")
    board.path.mkdir()
    other_import = os.open(board.path, os.O_RDONLY)
    fcntl.flock(other_import, fcntl.LOCK_EX)
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        board.import_files(samples / "best.json")
    os.close(other_import)
    assert board.import_files(samples / "best.json").imported == 6
