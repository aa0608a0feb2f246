PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
RUST_SOURCES := Cargo.toml Cargo.lock $(shell find rust/core/src rust/sim/src rust/binding/src -name '*.rs') $(wildcard rust/*/Cargo.toml)
# Real engines and the peers of the benchmark are large, so they are kept between checkouts.
export LLMLOAD_CACHE ?= $(HOME)/.cache/llmload-engines
export PYO3_PYTHON := $(abspath $(BIN))/python
WHEEL_TOOLS := target/wheel-tools
OWN_PROCESSOR := $(shell uname -m)
OWN_WHEEL := dist/llmload-*manylinux*$(OWN_PROCESSOR).whl
# For builds that only prove that building works. They share compiled dependencies.
UNOPTIMISED := CARGO_TARGET_DIR=$(abspath target/install) CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_OPT_LEVEL=0
# The tests wait on paced servers about as long as they compute, so two cores keep four busy.
TEST_PROCESSES ?= 4
OTHER_PLATFORMS := aarch64-apple-darwin x86_64-pc-windows-msvc aarch64-unknown-linux-gnu

.PHONY: wheels wheel-x86_64 wheel-aarch64 sdist build-from-wheel check-platforms
.PHONY: build demo test install-engines install-ray test-engines test-install test-cluster lint bench trial fuzz picture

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

$(WHEEL_TOOLS)/.tools: pyproject.toml
	$(PYTHON) -m venv $(WHEEL_TOOLS)
	$(WHEEL_TOOLS)/bin/pip install --quiet --upgrade 'pip>=25.1'
	$(WHEEL_TOOLS)/bin/pip install --quiet --no-compile --group wheels
	touch $@

wheels: wheel-x86_64 wheel-aarch64 sdist

# maturin refuses a wheel that needs more than manylinux2014's glibc 2.17.
wheel-x86_64 wheel-aarch64: wheel-%: $(WHEEL_TOOLS)/.tools
	rm -f dist/llmload-*manylinux*$*.whl
	PATH="$(abspath $(WHEEL_TOOLS))/bin:$$PATH" PYO3_PYTHON="$(abspath $(WHEEL_TOOLS))/bin/python" \
		bash scripts/with-rust.sh $*-unknown-linux-gnu maturin build --quiet --release --strip \
		--zig --compatibility manylinux2014 --target $*-unknown-linux-gnu --out dist

sdist: $(WHEEL_TOOLS)/.tools
	rm -f dist/llmload-*.tar.gz
	$(WHEEL_TOOLS)/bin/maturin sdist --out dist

# As `build`, but with the wheel's core: CI then optimises only once, and tests what users get.
build-from-wheel: wheel-$(OWN_PROCESSOR)
	$(UNOPTIMISED) $(MAKE) build
	$(BIN)/python -c 'import sys, zipfile; zipfile.ZipFile(sys.argv[1]).extract("llmload/_core.abi3.so", "python")' $(OWN_WHEEL)

# It may use another Rust, so it keeps what it compiles apart.
check-platforms:
	CARGO_TARGET_DIR=$(abspath target/platforms) \
		bash scripts/with-rust.sh '$(OTHER_PLATFORMS)' bash scripts/check-platforms.sh $(OTHER_PLATFORMS)

demo: build
	$(BIN)/llmload sweep --demo

test: build
	cargo test --locked --package llmload-core --package llmload-sim
	$(BIN)/pytest --numprocesses $(TEST_PROCESSES) --dist worksteal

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

test-install: wheel-$(OWN_PROCESSOR) sdist
	$(UNOPTIMISED) bash tests/install.sh $(WHEEL_TOOLS)/bin $(OWN_WHEEL) dist/llmload-*.tar.gz

lint: build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	for platform in win32 darwin; do \
		$(BIN)/mypy --platform $$platform --cache-dir .mypy_cache/$$platform python/llmload || exit; \
	done
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml llmload._core
	cargo fmt --all --check
	cargo fmt --manifest-path rust/fuzz/Cargo.toml --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --manifest-path rust/fuzz/Cargo.toml --target-dir target --no-default-features -- -D warnings

bench: build install-ray
	cargo build --locked --release --package bare-reader --package bare-server
	$(BIN)/python -m benches $(ARGS)

picture: build install-engines
	bash scripts/picture.sh $(BIN)

trial: build
	$(BIN)/python -m trial $(ARGS)

fuzz:
	cargo +nightly fuzz run --fuzz-dir rust/fuzz stream_reader -- -max_total_time=120
