#!/usr/bin/env bash
# install.sh demo|test|real-model: installs whichever programs that make target needs and lacks.
# Debian's packages are used where apt can be run, and conda-forge's otherwise.
set -euo pipefail

NEWEST_POSTGRES=18
# afs-duckdb/src/library.rs looks in the folder that has this version in its name.
DUCKDB=1.5
# PostgreSQL does not run as root, and the account that it runs under cannot enter root's home.
if [ "$(id -u)" = 0 ]; then cache=/var/cache/afs; else cache=$HOME/.cache/afs; fi

have() { command -v "$1" >/dev/null || [ -x "/usr/sbin/$1" ] || [ -x "$cache/tools/bin/$1" ]; }
exists() { compgen -G "$1" >/dev/null; }
fail() { echo "install.sh: $*" >&2; exit 1; }

from_apt() {
    local as_root=()
    have apt-get || return 1
    if [ "$(id -u)" != 0 ]; then
        sudo -n true 2>/dev/null || return 1
        as_root=(sudo -n)
    fi
    "${as_root[@]}" apt-get update -qq &&
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

from_conda() {
    local prefix=$cache/$1 manager action=create
    shift
    manager=$(command -v micromamba || command -v mamba || command -v conda) ||
        fail "install micromamba, which is needed to fetch $* from conda-forge"
    [ -d "$prefix/conda-meta" ] && action=install
    "$manager" "$action" -y -q -p "$prefix" --override-channels -c conda-forge "$@"
}

newest_postgres() {
    exists "/usr/lib/postgresql/$NEWEST_POSTGRES/bin/initdb" ||
        exists "/var/cache/afs/postgres-$NEWEST_POSTGRES/bin/initdb" ||
        exists "$cache/postgres-$NEWEST_POSTGRES/bin/initdb" ||
        from_conda "postgres-$NEWEST_POSTGRES" "postgresql=$NEWEST_POSTGRES"
}

have cargo || fail "install Rust, from https://rustup.rs"
have cc || from_apt build-essential || fail "install a C compiler"
have initdb || exists '/usr/lib/postgresql/*/bin/initdb' || exists "$cache/postgres-*/bin/initdb" ||
    from_apt postgresql || newest_postgres
[ "${1:-}" != real-model ] || have llama-server || from_conda tools "llama.cpp=*=cpu*"
if [ "${1:-}" = coverage ]; then
    llvm=$(rustc -vV | sed -n 's/^LLVM version: \([0-9]*\).*/\1/p')
    exists "$(rustc --print target-libdir)/../bin/llvm-cov" || exists "$cache/llvm-$llvm/bin/llvm-cov" ||
        rustup component add llvm-tools || from_conda "llvm-$llvm" "llvm-tools=$llvm"
fi
[ "${1:-}" = test ] || [ "${1:-}" = coverage ] || exit 0

cargo fmt --version >/dev/null 2>&1 || rustup component add rustfmt
cargo clippy --version >/dev/null 2>&1 || rustup component add clippy
newest_postgres
[ -n "${AFS_DUCKDB_LIBRARY:-}" ] || exists "/var/cache/afs/duckdb-$DUCKDB/lib/libduckdb.*" ||
    exists "$cache/duckdb-$DUCKDB/lib/libduckdb.*" || from_conda "duckdb-$DUCKDB" "libduckdb=$DUCKDB"
# The tests cover a server with HypoPG and one without; only Debian's packages have it.
for folder in /usr/share/postgresql/*/extension; do
    version=$(basename "$(dirname "$folder")")
    [ ! -d "$folder" ] || exists "$folder/hypopg.control" || from_apt "postgresql-$version-hypopg" || true
done
for program in pgbouncer openssl; do
    have $program || from_apt $program || from_conda tools $program
done
ruby -e 'require "logger"; require "active_record"; require "pg"' 2>/dev/null || from_apt ruby-activerecord ruby-pg ||
    { have gem && gem install --user-install --no-document activerecord pg; } ||
    fail "install Ruby, with the gems activerecord and pg"
have "${AFS_TEST_CHROMIUM:-chromium}" || have chromium-browser || have google-chrome || from_apt chromium ||
    fail "install Chromium, or set AFS_TEST_CHROMIUM to the path of a browser of its family"
have pgrep || from_apt procps || from_conda tools procps-ng
python3 -c 'import ensurepip' 2>/dev/null || from_apt python3-venv || fail "install Python 3.10 or later"
