# Each target installs what it lacks, and says so. docs/testing.md describes them.

BIN := .cache/venv/bin
VENV := .cache/venv/.complete
PYTEST := $(BIN)/pytest
DIST := dist

BUILD_PACKAGES := ca-certificates gcc libc6-dev postgresql
TEST_PACKAGES := $(BUILD_PACKAGES) openssl python3-venv shellcheck util-linux \
	curl dpkg-dev fakeroot git systemd \
	prometheus prometheus-node-exporter mariadb-server-core mariadb-client-core rabbitmq-server chromium \
	libvirt-daemon libvirt-daemon-driver-qemu libvirt-clients qemu-system-x86

.PHONY: test test-quick test-full demo prepare packages build lint test-rust test-shim test-cloud \
	cloud-up cloud-down lock deb wheel bench test-novas

test: prepare
	@echo "Running the cloud tests beside all the others. Each side prints when it ends."
	@$(MAKE) --no-print-directory -j2 --keep-going --output-sync=recurse test-quick test-cloud

test-full: test
	@scripts/packages.sh r-cran-lavaan python3-scipy linux-perf
	$(PYTEST) tests -m slow
	$(PYTEST) tests -m 'not slow' --ask-first
	@$(MAKE) --no-print-directory test-novas

test-quick: prepare
	@MAKEFLAGS= $(MAKE) --no-print-directory lint test-rust test-shim

demo:
	@scripts/packages.sh $(BUILD_PACKAGES)
	cargo build --locked --workspace
	target/debug/berth demo

# With BERTH_BIN set, it wraps that binary and the agent beside it, and builds none.
deb:
	@scripts/packages.sh ca-certificates gcc libc6-dev dpkg-dev
	$(if $(BERTH_BIN),,cargo build --locked --release --bin berth --bin berth-agent --target-dir target)
	packaging/deb/build.sh "$(or $(BERTH_BIN),target/release/berth)" "$(DIST)"
	packaging/deb/build.sh "$(or $(BERTH_BIN),target/release/berth)-agent" "$(DIST)"

wheel:
	@scripts/packages.sh python3-venv
	scripts/uv.sh build --quiet --wheel --out-dir "$(DIST)" shim
	@ls "$(DIST)"/*.whl

# Python's packages download while Rust compiles.
prepare: packages
	@$(MAKE) --no-print-directory -j2 $(VENV) build

packages:
	@scripts/packages.sh $(TEST_PACKAGES)

# Without MAKEFLAGS, cargo uses every core and not just the two jobs of `prepare`.
build:
	MAKEFLAGS= cargo build --locked --workspace --all-targets

$(VENV): tests/requirements.lock shim/pyproject.toml
	@scripts/python-env.sh
	@touch $@

lint: $(VENV)
	@cargo fmt --version >/dev/null 2>&1 && cargo clippy --version >/dev/null 2>&1 || \
		{ echo "Installing rustfmt and clippy with rustup"; rustup component add rustfmt clippy; }
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	shellcheck .ci/run $(wildcard scripts/*.sh devstack/*.sh service/sim/src/workload/*.sh) \
		devstack/settings tests/harness/programs/devstack.sh $(addprefix packaging/deb/,build.sh postinst prerm postrm) \
		$(addprefix packaging/agent/,hook postinst prerm postrm)

test-rust:
	cargo test --locked --workspace

test-shim: $(VENV)
	OS_NOVA_DISABLE_EVENTLET_PATCHING=true $(PYTEST) shim/tests
	OS_NOVA_DISABLE_EVENTLET_PATCHING=false $(PYTEST) shim/tests

# The two releases before the one that the lock file has.
test-novas:
	scripts/shim-on-nova.sh 32 33

bench: packages $(VENV)
	@scripts/packages.sh wrk
	cargo build --locked --release --bin berth --bin berth-agent
	cd tests && BERTH_BIN=../target/release/berth ../$(BIN)/python -m bench $(ONLY)

test-cloud: prepare
	$(PYTEST) tests -m 'not slow'

cloud-up: packages $(VENV)
	cd tests && ../$(BIN)/python -m harness up

cloud-down: $(VENV)
	cd tests && ../$(BIN)/python -m harness down

lock: $(VENV)
	scripts/uv.sh pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		tests/requirements.in --output-file tests/requirements.lock
