"""Runs the whole Rust suite, and prints the share of each named crate's lines that it reached.

Lines of tests and of their helpers do not count.
"""

import argparse
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

LEAST_PERCENT = 90
ROOT = Path(__file__).resolve().parents[1]
OUTPUT = ROOT / ".tools/coverage"
LCOV = OUTPUT / "lcov.info"
# The whole workspace, so that dependencies have the features that `make test` built them with.
TEST = ["cargo", "test", "--locked", "--workspace", "--tests"]
# rustfmt puts the brace that ends a module at the start of its line.
TEST_MODULE = re.compile(r"^#\[cfg\(test\)\]\nmod \w+ \{$.*?^\}$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class File:
    path: Path
    reached: dict[int, bool]
    """For each line that has code."""

    def missed(self) -> int:
        return len(self.reached) - sum(self.reached.values())

    def gaps(self) -> Iterable[str]:
        for reached, run in itertools.groupby(sorted(self.reached), self.reached.get):
            if not reached:
                first, *rest = run
                yield f"{first}-{rest[-1]}" if rest else str(first)


def llvm(program: str) -> Path:
    """rustup's copy, or the one that install.sh fetched. Profiles are only read by rustc's own version."""
    major = subprocess.check_output(["rustc", "-vV"], text=True).split("LLVM version: ")[1].split(".")[0]
    libraries = Path(subprocess.check_output(["rustc", "--print", "target-libdir"], text=True).strip())
    caches = [Path.home() / ".cache/afs", Path("/var/cache/afs")]
    for folder in [libraries.parent, *(cache / f"llvm-{major}" for cache in caches)]:
        if (path := folder / "bin" / program).exists():
            return path
    sys.exit(f"{program} {major} is not installed: run `make coverage`")


def measure() -> bool:
    """Writes LCOV, and tells whether the tests passed."""
    merge, export = llvm("llvm-profdata"), llvm("llvm-cov")
    shutil.rmtree(OUTPUT, ignore_errors=True)
    OUTPUT.mkdir(parents=True)
    environment = os.environ | {
        "RUSTC_WORKSPACE_WRAPPER": str(ROOT / "scripts/instrument.sh"),
        # The processes of one program share a file, or each run of `afs` would leave megabytes.
        "LLVM_PROFILE_FILE": str(OUTPUT / "%m.profraw"),
    }
    build = [*TEST, "--no-run", "--message-format=json-render-diagnostics"]
    messages = subprocess.check_output(build, cwd=ROOT, env=environment, text=True).splitlines()
    programs = sorted({json.loads(message).get("executable") for message in messages} - {None})
    tests = subprocess.run([*TEST, "--no-fail-fast"], cwd=ROOT, env=environment, check=False)

    merged = OUTPUT / "merged.profdata"
    subprocess.run([merge, "merge", "--sparse", *OUTPUT.glob("*.profraw"), "-o", merged], check=True)
    command = [str(export), "export", "--format=lcov", "--skip-functions", f"--instr-profile={merged}"]
    with LCOV.open("w") as lcov:
        subprocess.run(command + [f"--object={program}" for program in programs], stdout=lcov, check=True)
    return tests.returncode == 0


def test_lines(source: str) -> set[int]:
    return {
        line + 1
        for module in TEST_MODULE.finditer(source)
        for line in range(source.count("\n", 0, module.start()), source.count("\n", 0, module.end()) + 1)
    }


def files_of(crate: str) -> list[File]:
    files = []
    for record in LCOV.read_text().split("SF:")[1:]:
        path = (ROOT / record.partition("\n")[0]).resolve()
        if not path.is_relative_to(ROOT / crate / "src"):
            continue
        name = path.relative_to(ROOT)
        if {"tests", "testing"}.isdisjoint(name.with_suffix("").parts):
            left_out = test_lines(path.read_text())
            counts = re.findall(r"^DA:(\d+),(\d+)", record, re.MULTILINE)
            files.append(File(name, {int(at): runs != "0" for at, runs in counts if int(at) not in left_out}))
    return files


def report_crate(crate: str) -> bool:
    files = files_of(crate)
    lines = sum(len(file.reached) for file in files)
    if not lines:
        sys.exit(f"no line of {crate} was measured")
    reached = lines - sum(file.missed() for file in files)
    enough = 100 * reached >= LEAST_PERCENT * lines
    verdict = "" if enough else f", under {LEAST_PERCENT}%"
    print(f"{crate:<16}{reached / lines:>7.1%}  {reached:>5} of {lines:>5} lines{verdict}")
    return enough


def report_gaps(crates: list[str], count: int) -> None:
    files = [file for crate in crates for file in files_of(crate) if file.missed()]
    for file in sorted(files, key=File.missed, reverse=True)[:count]:
        print(f"{file.path}: {file.missed()} of {len(file.reached)} lines missed: {' '.join(file.gaps())}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crates", nargs="+")
    parser.add_argument(
        "--gaps", type=int, metavar="FILES", help="run nothing; list the last run's least covered files"
    )
    arguments = parser.parse_args()
    if arguments.gaps is not None:
        if not LCOV.exists():
            sys.exit("nothing has been measured yet: run `make coverage`")
        report_gaps(arguments.crates, arguments.gaps)
        return
    passed = measure()
    enough = [report_crate(crate) for crate in arguments.crates]
    if not passed:
        sys.exit("some tests failed")
    if not all(enough):
        sys.exit("`make coverage-gaps` lists the lines that no test reached")


if __name__ == "__main__":
    main()
