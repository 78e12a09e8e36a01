#!/usr/bin/env bash
# check-pure.sh CRATE...: fails if one of them depends on a runtime, a driver or a network client, with any feature.
set -euo pipefail
cd "$(dirname "$0")/.."

IMPURE='tokio|mio|async-std|smol|postgres|duckdb|sqlx|libloading|hyper|reqwest|pyo3'

status=0
for crate in "$@"; do
    tree=$(cargo tree --locked --package "$crate" --all-features --edges normal,build --prefix none --color never)
    found=$(cut -d' ' -f1 <<<"$tree" | grep -wE "$IMPURE" | sort -u | xargs) || true
    if [ -n "$found" ]; then
        echo "$crate is a pure crate, but depends on: $found" >&2
        status=1
    fi
done
exit $status
