import json

import afs


def test_the_wheel_installs_the_command(command, samples):
    assert command("--version").stdout.split() == ["afs", afs.__version__]
    assert (
        json.loads(command("blackboard", "import", samples / "best.json", "--json").stdout)["imported"] == 6
    )
    assert len(afs.load_blackboard("duckdb", "shop")) == 6


def test_its_exit_status_is_the_binarys(command):
    finished = command("blackboard", "import", "absent.json")
    assert finished.returncode == 2
    assert finished.stderr.startswith("error: cannot read absent.json")
