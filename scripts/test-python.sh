#!/usr/bin/env bash
# Run by `make test-python`, which makes the environment in .tools/python.
# Builds a debug wheel and tests it as installed, never from the checkout. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$PWD/.tools
export PATH=$tools/python/bin:$PATH

ruff check .
ruff format --check .

rm -rf "$tools/wheels"
maturin build --locked --profile dev --features test-build --compatibility linux --compression-level 1 --out "$tools/wheels"
wheel=("$tools"/wheels/*.whl)

# An environment with nothing else in it shows that the wheel needs nothing else.
clean=$(mktemp -d)
trap 'rm -rf "$clean"' EXIT
python -m venv --without-pip "$clean"
pip --python "$clean/bin/python" install --quiet --no-index "${wheel[@]}"
(cd "$clean" && bin/afs --version && bin/python -c 'import afs; afs.Blackboard(".").check()')

pip install --quiet --no-index --force-reinstall "${wheel[@]}"
mypy
python -m mypy.stubtest --mypy-config-file pyproject.toml afs._afs
pytest "$@"
