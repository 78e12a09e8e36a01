# Where scripts/install.sh puts programs that it could not get from the system's packages.
export PATH := $(PATH):/usr/sbin:$(HOME)/.cache/afs/tools/bin

.PHONY: demo test test-rust install-demo install-test release bench-cases bench-noise

demo: install-demo
	cargo run --locked --quiet --package afs-cli -- demo

test: test-rust

test-rust: install-test
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo test --locked --workspace

install-demo install-test:
	scripts/install.sh $(@:install-%=%)

release:
	cargo build --locked --release --package afs-cli

bench-cases: release
	$(PYTHON) benches/e2e/cases.py tests/fixtures/cases

bench-noise: release
	$(PYTHON) benches/e2e/noise.py
