# Where scripts/install.sh puts programs that it could not get from the system's packages.
export PATH := $(PATH):/usr/sbin:$(HOME)/.cache/afs/tools/bin:/var/cache/afs/tools/bin
VENV := .tools/python
PYTHON := $(VENV)/bin/python
PURE_CRATES := afs-consensus afs-core afs-propose afs-recommend afs-snapshot afs-sql
COVERED_CRATES := $(PURE_CRATES) afs-blackboard afs-verify

.PHONY: demo release wheel test test-dependencies test-rust test-python test-packages test-real-model
.PHONY: coverage coverage-gaps formats fuzz bench bench-recommend
.PHONY: install-demo install-test install-coverage install-real-model install-wheel

demo: install-demo
	cargo run --locked --package afs-cli -- demo

release:
	cargo build --locked --release --package afs-cli

# The wheel links its dependencies statically, so it carries their notices.
wheel: $(VENV)/installed
	$(PYTHON) scripts/licences.py notice > LICENSE-THIRD-PARTY
	$(VENV)/bin/maturin build --locked --release --interpreter $(PYTHON) --out target/wheels

# Tests

test: test-dependencies test-rust test-python

test-dependencies: $(VENV)/installed
	scripts/check-pure.sh $(PURE_CRATES)
	$(PYTHON) scripts/licences.py check

test-rust: install-test
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo test --locked --workspace

test-python: $(VENV)/installed
	scripts/test-python.sh

# Outside CI: it builds AFS eight times over. STEPS="wheel sdist" picks some of the script's steps.
test-packages: $(VENV)/installed
	scripts/check-packages.sh $(STEPS)

# Outside CI: it downloads a small model and what converts and serves it.
test-real-model: release install-real-model $(VENV)/installed
	$(PYTHON) -m pip install --quiet gguf huggingface_hub
	$(PYTHON) benches/e2e/real_model.py

coverage: install-coverage
	python3 scripts/line_coverage.py $(COVERED_CRATES)

# The files that the last `make coverage` missed most of, with their lines.
coverage-gaps:
	python3 scripts/line_coverage.py --gaps 25 $(COVERED_CRATES)

# The suite's own fuzzing, at length. AFS_FUZZ_SEED picks another series of inputs.
fuzz: export AFS_FUZZ_ROUNDS ?= 100000
fuzz:
	cargo test --locked --workspace --test main fuzz::

# Rewrites schemas/, after a change that was meant.
formats:
	AFS_UPDATE=1 cargo test --locked --workspace --test main -- formats::schemas

# End-to-end benchmarks. `make bench-NAME` runs benches/e2e/NAME.py, and passes ARGS on to it.

SELF_CONTAINED := application apply big-log blackboard cases check estimates forks large limits noise scale snapshots verify
cases_ARGS := tests/fixtures/cases
verify_SCRIPT := traps
verify_ARGS := tests/fixtures/traps

# These need data from elsewhere, which the variables name:
#   QUERIES=folder SCHEMA=file.sql
#   PAIRS=pairs.jsonl DB=warehouse.duckdb
#   TUNE="queries/ --db dbname=tpch --peers benches/e2e/peers/tpch/*.sql"
ON_OUTSIDE_DATA := mutants pairs replay tune
mutants_NEEDS := QUERIES SCHEMA
pairs_NEEDS := PAIRS DB
replay_NEEDS := PAIRS DB
tune_NEEDS := TUNE

SCRIPTED := $(addprefix bench-,$(SELF_CONTAINED) $(ON_OUTSIDE_DATA))
lacked_by = $(strip $(foreach variable,$($1_NEEDS),$(if $($(variable)),,$(variable))))
LEFT_OUT = $(foreach name,$(ON_OUTSIDE_DATA),$(if $(call lacked_by,$(name)),$(name)))

# One at a time even under -j, and on past a failure.
bench:
	@failed=; \
	for name in recommend $(SELF_CONTAINED) $(filter-out $(LEFT_OUT),$(ON_OUTSIDE_DATA)); do \
		echo "== bench-$$name"; \
		$(MAKE) --no-print-directory bench-$$name ARGS= || failed="$$failed bench-$$name"; \
	done; \
	$(foreach name,$(LEFT_OUT),echo "left out: bench-$(name), for lack of $(call lacked_by,$(name))";) \
	test -z "$$failed" || { echo "failed:$$failed"; exit 1; }

.PHONY: $(SCRIPTED)
$(SCRIPTED): bench-%: release $(VENV)/installed
	$(PYTHON) benches/e2e/$(or $($*_SCRIPT),$(subst -,_,$*)).py $(strip \
		$($*_ARGS) $(foreach variable,$($*_NEEDS),$($(variable))) $(ARGS))

bench-limits: install-wheel

# Its own checks run on the DuckDB version that scripts/install.sh gives AFS.
bench-pairs: export PYTHONPATH := .tools/duckdb
bench-pairs: | .tools/duckdb
.tools/duckdb: | $(VENV)/installed
	$(PYTHON) -m pip install --quiet --target $@ 'duckdb==1.5.*'

# At 10,000 statements and at 100,000. Each size has a process of its own, which prints its peak memory.
bench-recommend:
	cargo bench --locked --bench micro -- 'recommend/.*/10000$$'
	AFS_BENCH_SCALE=10 cargo bench --locked --bench micro -- 'recommend/.*/100000$$'

# What the targets above need

install-demo install-test install-coverage install-real-model:
	scripts/install.sh $(@:install-%=%)

$(VENV)/installed: afs-py/requirements-dev.txt | install-test
	python3 -m venv --clear $(VENV)
	$(PYTHON) -m pip install --quiet --no-compile --requirement $<
	touch $@

install-wheel: wheel
	$(PYTHON) -m pip install --quiet --no-index --force-reinstall --find-links target/wheels agentic-fork-squad
