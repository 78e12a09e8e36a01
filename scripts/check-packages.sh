#!/usr/bin/env bash
# check-packages.sh [STEP]...: builds the last commit in each way that users get it, and runs it outside the checkout.
# Run by `make test-packages`, which makes the environment in .tools/python. With no STEP, all of these run:
#
#   features       the library builds with no feature, and with each alone
#   docs           every crate's documentation builds with no warning
#   crates         every crate packages, and builds from its package
#   cargo-install  the command, from a git URL
#   cargo-git      a new crate that depends on the library by git URL
#   wheel          pip install of the wheel
#   sdist          pip install of the source distribution
#   pip-git        pip install from a git URL
#
# All build with the dev profile in CARGO_TARGET_DIR, by default the checkout's target/.
set -euo pipefail
cd "$(dirname "$0")/.."

STEPS=(features docs crates cargo-install cargo-git wheel sdist pip-git)
root=$PWD
commit=$(git rev-parse HEAD)
tools=$root/.tools/python/bin

mkdir -p "${CARGO_TARGET_DIR:=target}"
CARGO_TARGET_DIR=$(cd "$CARGO_TARGET_DIR" && pwd)
# Outside the workspace its profile does not apply. This keeps dependencies as that profile builds them.
export CARGO_TARGET_DIR CARGO_PROFILE_DEV_DEBUG=false CARGO_INCREMENTAL=0 MATURIN_PEP517_ARGS="--profile dev"

metadata() {
    cargo metadata --format-version 1 --no-deps | "$tools/python" -c "import json, sys; m = json.load(sys.stdin); $1"
}

main_job() { PYTHONPATH=$root/benches/e2e "$tools/python" "$root/scripts/main_job.py" "$@"; }

pip_installs() {
    "$tools/python" -m venv --without-pip "$work/python"
    (cd "$work" && "$tools/pip" --python python/bin/python install --no-cache-dir "$1")
    main_job "$work/python/bin/afs" optimize slow.sql --json --quiet
    main_job "$work/python/bin/python" -c 'import afs; print(afs.optimize(open("slow.sql").read()).to_json())'
}

check_features() {
    features=$(metadata 'print(*(f for p in m["packages"] if p["name"] == "agentic-fork-squad" for f in p["features"]))')
    for feature in "" $features; do
        echo "with the feature: ${feature:-none}"
        cargo check --locked --package agentic-fork-squad --no-default-features --features "$feature"
    done
}

check_docs() {
    RUSTDOCFLAGS="-D warnings" cargo doc --locked --workspace --no-deps --keep-going
}

check_crates() {
    # Cargo takes a registry's version never to change, and would build against an earlier run's packages.
    sed -i.old "s/^version = \"\(.*\)\"$/version = \"\1+$commit\"/" Cargo.toml
    rm -rf "$(metadata 'print(m["build_directory"])')/package"
    cargo update --workspace --quiet
    PYO3_BUILD_EXTENSION_MODULE=1 cargo package --workspace --allow-dirty
}

check_cargo_install() {
    cd "$work"
    cargo install --locked --debug --root installed --git "file://$root" --rev "$commit" afs-cli
    main_job "$work/installed/bin/afs" optimize slow.sql --json --quiet
}

check_cargo_git() {
    mkdir -p "$work/service/src"
    # Without it, every dependency with a newer release would be compiled again.
    cp Cargo.lock "$work/service"
    cd "$work/service"
    cat >Cargo.toml <<END
[package]
name = "afs-user"
edition = "2024"

[dependencies]
afs = { package = "agentic-fork-squad", git = "file://$root", rev = "$commit" }
serde_json = "1"
tokio = { version = "1", features = ["macros", "rt-multi-thread"] }

[workspace]
END
    cat >src/main.rs <<'END'
#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sql = std::fs::read_to_string("slow.sql")?;
    let result = afs::optimize(&sql, &afs::Target::new(None), &afs::OptimizeOptions::default()).await?;
    Ok(serde_json::to_writer(std::io::stdout(), &result)?)
}
END
    cargo build
    main_job "$CARGO_TARGET_DIR/debug/afs-user"
}

check_wheel() {
    "$tools/python" scripts/licences.py notice >LICENSE-THIRD-PARTY
    "$tools/maturin" build --locked --profile dev --interpreter "$tools/python" --out "$work"
    pip_installs "$work"/*.whl
    ls "$work"/python/lib/*/site-packages/*.dist-info/licenses/LICENSE-{APACHE,MIT,THIRD-PARTY}
}

check_sdist() {
    # With the usual dates in the past, Cargo would take another step's build for this one's.
    SOURCE_DATE_EPOCH=$(date +%s) "$tools/maturin" sdist --out "$work"
    pip_installs "$work"/*.tar.gz
}

check_pip_git() {
    pip_installs "git+file://$root@$commit"
}

[ $# -gt 0 ] || set -- "${STEPS[@]}"
for step in "$@"; do
    declare -F "check_${step//-/_}" >/dev/null || {
        echo "check-packages.sh: $step is not a step; the steps are ${STEPS[*]}" >&2
        exit 2
    }
done
[ -z "$(git status --porcelain)" ] || echo "check-packages.sh: changes that are not committed are left out" >&2

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
failed=()
for step in "$@"; do
    echo "== $step"
    work=$scratch/$step
    git clone --quiet --shared --no-checkout "$root" "$work/source"
    git -C "$work/source" checkout --quiet --detach "$commit"
    # As the condition of an `if` or `||`, a step would run on after an error.
    set +e
    (
        set -e
        cd "$work/source"
        "check_${step//-/_}"
    )
    status=$?
    set -e
    [ $status = 0 ] || failed+=("$step")
    rm -rf "$work"
done
if [ ${#failed[@]} -gt 0 ]; then
    echo "check-packages.sh: failed: ${failed[*]}" >&2
    exit 1
fi
echo "passed: $*"
