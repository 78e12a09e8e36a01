#!/usr/bin/env bash
# install.sh demo|test|coverage|real-model: installs whichever programs that make target needs and lacks.
# Debian's packages are used where apt can be run, and conda-forge's otherwise.
set -euo pipefail

NEWEST_POSTGRES=18
# afs-duckdb/src/library.rs looks in the folder that has this version in its name.
DUCKDB=1.5
# PostgreSQL does not run as root, and the account that it runs under cannot enter root's home.
shared=/var/cache/afs
if [ "$(id -u)" = 0 ]; then
    cache=$shared
    umask 022
else
    cache=$HOME/.cache/afs
fi
PATH=$PATH:/usr/sbin:$cache/tools/bin:$shared/tools/bin

have() { command -v "$1" >/dev/null; }
exists() { compgen -G "$1" >/dev/null; }
cached() { exists "$cache/$1" || exists "$shared/$1"; }

# Whatever cannot be installed is named at the end, so that one run tells of it all.
missing=()
lacks() { missing+=("$*"); }

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi
}

# Asks for a password only at a terminal.
can_be_root() {
    [ "$(id -u)" = 0 ] || sudo -n true 2>/dev/null || {
        [ -t 0 ] && have sudo && sudo -v -p "Password, to install $* with apt (empty to do without): "
    }
}

apt=untried
from_apt() {
    if [ $apt = untried ]; then
        apt=unusable
        if have apt-get && can_be_root "$@"; then
            apt=usable
            # One broken source among several makes this fail, and leaves the others usable.
            as_root apt-get update -qq || true
        fi
    fi
    [ $apt = usable ] && echo "Installing $* with apt" >&2 &&
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

from_conda() {
    local prefix=$cache/$1 manager action=create
    shift
    manager=$(command -v micromamba || command -v mamba || command -v conda) || return 1
    [ ! -d "$prefix/conda-meta" ] || action=install
    echo "Installing $* from conda-forge in $prefix" >&2
    "$manager" "$action" -y -q -p "$prefix" --override-channels -c conda-forge "$@"
}

newest_postgres() {
    exists "/usr/lib/postgresql/$NEWEST_POSTGRES/bin/initdb" || cached "postgres-$NEWEST_POSTGRES/bin/initdb" ||
        from_conda "postgres-$NEWEST_POSTGRES" "postgresql=$NEWEST_POSTGRES"
}

for_demo() {
    have cc || from_apt build-essential || lacks "a C compiler"
    have initdb || exists '/usr/lib/postgresql/*/bin/initdb' || cached 'postgres-*/bin/initdb' ||
        from_apt postgresql || newest_postgres || lacks "PostgreSQL's server, or micromamba to fetch it"
}

for_test() {
    for_demo
    cargo fmt --version >/dev/null 2>&1 || rustup component add rustfmt || lacks rustfmt
    cargo clippy --version >/dev/null 2>&1 || rustup component add clippy || lacks clippy
    newest_postgres || lacks "PostgreSQL $NEWEST_POSTGRES, or micromamba to fetch it"
    [ -n "${AFS_DUCKDB_LIBRARY:-}" ] || cached "duckdb-$DUCKDB/lib/libduckdb.*" ||
        from_conda "duckdb-$DUCKDB" "libduckdb=$DUCKDB" ||
        lacks "libduckdb $DUCKDB, named in AFS_DUCKDB_LIBRARY, or micromamba to fetch it"
    # The tests cover a server with HypoPG and one without; only Debian's packages have it.
    for folder in /usr/share/postgresql/*/extension; do
        version=$(basename "$(dirname "$folder")")
        [ ! -d "$folder" ] || exists "$folder/hypopg.control" || from_apt "postgresql-$version-hypopg" || true
    done
    have pgbouncer || from_apt pgbouncer || lacks PgBouncer
    have openssl || from_apt openssl || from_conda tools openssl || lacks openssl
    have pgrep || from_apt procps || from_conda tools procps-ng || lacks pgrep
    python3 -c 'import ensurepip' 2>/dev/null || from_apt python3-venv || true
    python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null ||
        lacks "Python 3.10 or later, with venv"
    # A Ruby of the user's own does not see Debian's packages.
    has_rails || { from_apt ruby-activerecord ruby-pg && has_rails; } ||
        { have gem && gem install --user-install --no-document activerecord pg; } ||
        lacks "Ruby, with the gems activerecord and pg"
    have "${AFS_TEST_CHROMIUM:-chromium}" || have chromium-browser || have google-chrome || from_apt chromium ||
        lacks "Chromium, or another browser of its family named in AFS_TEST_CHROMIUM"
}

has_rails() { ruby -e 'require "logger"; require "active_record"; require "pg"' 2>/dev/null; }

for_coverage() {
    for_test
    # Profiles are only read by the tools of rustc's own LLVM.
    llvm=$(rustc -vV | sed -n 's/^LLVM version: \([0-9]*\).*/\1/p')
    [ -x "$(rustc --print target-libdir)/../bin/llvm-cov" ] || cached "llvm-$llvm/bin/llvm-cov" ||
        rustup component add llvm-tools || from_conda "llvm-$llvm" "llvm-tools=$llvm" ||
        lacks "rustup's llvm-tools, or micromamba to fetch them"
}

have cargo || {
    echo "install.sh: install Rust first, from https://rustup.rs" >&2
    exit 1
}
case ${1:-} in
demo | test | coverage) "for_$1" ;;
real-model)
    for_demo
    have llama-server || from_conda tools "llama.cpp=*=cpu*" || lacks "llama-server, or micromamba to fetch it"
    ;;
*)
    echo "usage: install.sh demo|test|coverage|real-model" >&2
    exit 2
    ;;
esac
if [ ${#missing[@]} -gt 0 ]; then
    echo "install.sh: could not install these; install them, then run make again:" >&2
    printf '  %s\n' "${missing[@]}" >&2
    exit 1
fi
