"""The `afs` command."""

import signal
import sys

from afs import _afs


def main() -> int:
    # The command handles Ctrl-C itself. Python's handler would add a traceback after it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _afs.run_command(sys.argv)


if __name__ == "__main__":
    sys.exit(main())
