"""main_job.py COMMAND...: runs an installed AFS on a slow query, and fails unless it prints a result with a winner.

The command runs in a folder that holds only `slow.sql`, with the database in DATABASE_URL.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import server

TABLE = "CREATE TABLE loan AS SELECT g AS id, g % 5000 AS member FROM generate_series(1, 300000) g; ANALYZE"
QUERY = "SELECT id FROM loan WHERE member = 7"


def main(command: list[str]) -> None:
    with server() as running, tempfile.TemporaryDirectory() as folder:
        running.create("library", TABLE)
        Path(folder, "slow.sql").write_text(QUERY)
        environment = os.environ | {"DATABASE_URL": running.url("library"), "PYTHONPATH": ""}
        result = json.loads(subprocess.check_output(command, cwd=folder, env=environment))
    if not result["winner"]:
        sys.exit(f"there is no winner: {result['rationale']}")
    print("winner:", *result["winner"]["setup"])


if __name__ == "__main__":
    main(sys.argv[1:])
