# Where scripts/install.sh puts programs that it could not get from the system's packages.
export PATH := $(PATH):/usr/sbin:$(HOME)/.cache/afs/tools/bin:/var/cache/afs/tools/bin
VENV := .tools/python
PYTHON := $(VENV)/bin/python
PURE_CRATES := afs-consensus afs-core afs-propose afs-recommend afs-sql
COVERED_CRATES := $(PURE_CRATES) afs-blackboard afs-verify

.PHONY: demo test test-real-model test-rust test-python wheel release install-demo install-test

demo: install-demo
	cargo run --locked --quiet --package afs-cli -- demo

test: test-rust test-python

test-rust: install-test
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo test --locked --workspace

test-python: install-test $(VENV)/installed
	scripts/test-python.sh

$(VENV)/installed: afs-py/requirements-dev.txt | install-test
	python3 -m venv --clear $(VENV)
	$(PYTHON) -m pip install --quiet --no-compile --requirement $<
	touch $@

wheel: $(VENV)/installed
	$(VENV)/bin/maturin build --locked --release --interpreter $(PYTHON)

coverage: install-coverage
	python3 scripts/line_coverage.py $(COVERED_CRATES)

# The files that the last `make coverage` missed most of, with their lines.
coverage-gaps:
	python3 scripts/line_coverage.py --gaps 25 $(COVERED_CRATES)

install-demo install-test install-coverage:
	scripts/install.sh $(@:install-%=%)

release:
	cargo build --locked --release --package afs-cli

# Outside CI: it downloads a small model and what converts and serves it.
test-real-model: release $(VENV)/installed
	scripts/install.sh real-model
	$(PYTHON) -m pip install --quiet gguf huggingface_hub
	$(PYTHON) benches/e2e/real_model.py

bench-cases: release $(VENV)/installed
	$(PYTHON) benches/e2e/cases.py tests/fixtures/cases

bench-large: release $(VENV)/installed
	$(PYTHON) benches/e2e/large.py

bench-noise: release $(VENV)/installed
	$(PYTHON) benches/e2e/noise.py

bench-apply: release $(VENV)/installed
	$(PYTHON) benches/e2e/apply.py

bench-blackboard: release $(VENV)/installed
	$(PYTHON) benches/e2e/blackboard.py

bench-forks: release $(VENV)/installed
	$(PYTHON) benches/e2e/forks.py

bench-verify: release $(VENV)/installed
	$(PYTHON) benches/e2e/traps.py tests/fixtures/traps

# make bench-mutants QUERIES=folder SCHEMA=file.sql
bench-mutants: release $(VENV)/installed
	$(PYTHON) benches/e2e/mutants.py $(QUERIES) $(SCHEMA)

# For example: make bench-pairs PAIRS=pairs.jsonl DB=warehouse.duckdb ARGS="--queries query_1 query_2"
# Its own checks run on the DuckDB version that scripts/install.sh gives AFS.
bench-pairs: release $(VENV)/installed
	test -d .tools/duckdb || $(PYTHON) -m pip install --quiet --target .tools/duckdb 'duckdb==1.5.*'
	PYTHONPATH=.tools/duckdb $(PYTHON) benches/e2e/pairs.py $(PAIRS) $(DB) $(ARGS)

bench-recommend:
	cargo bench --locked --package afs-recommend --bench pipeline

# For example: make bench-tune ARGS="queries/ --db dbname=tpch --peers benches/e2e/peers/tpch/*.sql"
bench-tune: release $(VENV)/installed
	$(PYTHON) benches/e2e/tune.py $(ARGS)

bench-application: release $(VENV)/installed
	$(PYTHON) benches/e2e/application.py

bench-estimates: release $(VENV)/installed
	$(PYTHON) benches/e2e/estimates.py

bench-big-log: release $(VENV)/installed
	$(PYTHON) benches/e2e/big_log.py

# make bench-replay PAIRS=pairs.jsonl DB=tpcds.duckdb; ARGS="--limit 12" tries a few.
bench-replay: release $(VENV)/installed
	$(PYTHON) benches/e2e/replay.py $(PAIRS) $(DB) $(ARGS)
