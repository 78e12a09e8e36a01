#!/usr/bin/env bash
# Builds a debug wheel and tests it as installed, never from the checkout. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$PWD/.tools
python=${PYTHON:-python3}

if ! cmp -s afs-py/requirements-dev.txt "$tools/python/requirements.txt"; then
    "$python" -m venv --clear "$tools/python"
    "$tools/python/bin/pip" install --quiet --no-compile --requirement afs-py/requirements-dev.txt
    cp afs-py/requirements-dev.txt "$tools/python/requirements.txt"
fi
export PATH=$tools/python/bin:$PATH

ruff check .
ruff format --check .

rm -rf "$tools/wheels"
maturin build --profile dev --compatibility linux --compression-level 1 --out "$tools/wheels"
wheel=("$tools"/wheels/*.whl)

# An environment with nothing else in it shows that the wheel needs nothing else.
clean=$(mktemp -d)
trap 'rm -rf "$clean"' EXIT
"$python" -m venv --without-pip "$clean"
pip --python "$clean/bin/python" install --quiet --no-index "${wheel[@]}"
(cd "$clean" && bin/afs --version && bin/python -c 'import afs; afs.Blackboard().check()')

pip install --quiet --no-index --force-reinstall "${wheel[@]}"
mypy
python -m mypy.stubtest --mypy-config-file pyproject.toml afs._afs
pytest "$@"
