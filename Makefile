PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
RUST_SOURCES := Cargo.toml Cargo.lock $(shell find rust/core/src rust/sim/src rust/binding/src -name '*.rs') $(wildcard rust/*/Cargo.toml)
# Real engines and the peers of the benchmark are large, so they are kept between checkouts.
export LLMLOAD_CACHE ?= $(HOME)/.cache/llmload-engines
export PYO3_PYTHON := $(abspath $(BIN))/python

.PHONY: build demo test install-engines install-ray test-engines test-install test-cluster lint bench trial fuzz

build: $(VENV)/.built

$(VENV)/.tools: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --upgrade 'pip>=25.1'
	$(BIN)/pip install --quiet --group dev
	touch $@

$(VENV)/.built: $(VENV)/.tools $(RUST_SOURCES)
	PIP_QUIET=1 VIRTUAL_ENV=$(abspath $(VENV)) $(BIN)/maturin develop --release --quiet
	$(BIN)/python -m compileall -q python
	touch $@

demo: build
	$(BIN)/llmload sweep --demo

test: build
	cargo test --locked --package llmload-core --package llmload-sim
	$(BIN)/pytest

install-engines:
	PYTHON=$(PYTHON) bash tests/engines/install.sh

test-engines: build install-engines
	$(BIN)/pytest -m engines

$(VENV)/.ray: $(VENV)/.tools
	$(BIN)/pip install --quiet 'ray[client]>=2.52'
	touch $@

install-ray: $(VENV)/.ray

test-cluster: build install-ray
	$(BIN)/pytest -m cluster tests/cluster

test-install: build
	bash tests/install.sh $(BIN)

lint: build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml llmload._core
	cargo fmt --all --check
	cargo fmt --manifest-path rust/fuzz/Cargo.toml --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --manifest-path rust/fuzz/Cargo.toml --target-dir target -- -D warnings

bench: build install-ray
	cargo build --locked --release --package bare-reader --package bare-server
	$(BIN)/python -m benches $(ARGS)

trial: build
	$(BIN)/python -m trial $(ARGS)

fuzz:
	cargo +nightly fuzz run --fuzz-dir rust/fuzz stream_reader -- -max_total_time=120
