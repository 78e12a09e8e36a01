"""Checks that every dependency's licence is permissive, or prints the notices that the wheel has to carry."""

import argparse
import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from license_expression import ExpressionError, Licensing

# None asks more of a program that links it than to pass on a notice.
ALLOWED = {
    "Apache-2.0",
    "Apache-2.0 WITH LLVM-exception",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "BSL-1.0",
    "CC0-1.0",
    "CDLA-Permissive-2.0",
    "ISC",
    "MIT",
    "Unicode-3.0",
    "Zlib",
}
NOTICE_FILE = re.compile(r"((un)?licen[cs]e|copying|copyright|notice)([-_.].*)?(?<!\.rs)", re.IGNORECASE)
PREFACE = """\
This wheel's native module holds code of the Rust standard library (MIT OR Apache-2.0, copyright The Rust Project
Contributors) and of the crates below. Their licences and notices follow the list, each text once.
"""
ROOT = Path(__file__).resolve().parents[1]

Package = dict[str, Any]


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], cwd=ROOT, encoding="utf-8")


def dependencies() -> list[Package]:
    """For every platform and feature, and for tests too."""
    packages = json.loads(cargo("metadata", "--format-version=1", "--all-features"))["packages"]
    return [package for package in packages if package["source"]]


def is_allowed(expression: str | None) -> bool:
    spdx = Licensing()

    def holds(node: Any) -> bool:
        if isinstance(node, spdx.OR):
            return any(map(holds, node.args))
        if isinstance(node, spdx.AND):
            return all(map(holds, node.args))
        return str(node) in ALLOWED

    try:
        # Older crates write OR as a slash.
        return holds(spdx.parse((expression or "").replace("/", " OR ")))
    except ExpressionError:
        return False


def check() -> None:
    packages = dependencies()
    refused = [package for package in packages if not is_allowed(package["license"])]
    for package in refused:
        print(package["name"], package["version"], package["license"] or "names no licence", file=sys.stderr)
    if refused:
        sys.exit(
            "these licences are not in scripts/licences.py; `cargo tree --invert NAME` shows who needs one"
        )
    print(f"{len(packages)} dependencies have an allowed licence")


def notice() -> None:
    tree = cargo("tree", "--package=afs-py", "--edges=normal,no-proc-macro", "--prefix=none", "--color=never")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    users = defaultdict(list)
    print(PREFACE)
    for package in dependencies():
        if (name := f"{package['name']} v{package['version']}") not in linked:
            continue
        # Some crates ship no licence file, and then this line is all the credit that they get.
        print(f"{name}: {package['license']}", *package["authors"], sep="; ")
        for path in sorted(Path(package["manifest_path"]).parent.rglob("*")):
            if NOTICE_FILE.fullmatch(path.name) and path.is_file():
                users[path.read_text("utf-8", "replace").strip("\n")].append(f"{name} ({path.name})")
    for text, names in users.items():
        print("", "=" * 79, *names, "=" * 79, text, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["check", "notice"])
    {"check": check, "notice": notice}[parser.parse_args().job]()
