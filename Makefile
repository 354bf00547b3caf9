# Set even when the caller has not, so that the binaries are where the recipes look for them,
# whatever cargo's own configuration says.
export CARGO_TARGET_DIR := $(or $(CARGO_TARGET_DIR),$(CURDIR)/target)

WITH_TOOLS := . scripts/env.sh &&
# Not in scripts/env.sh, where this Python would displace the caller's own.
WITH_PYTHON := $(WITH_TOOLS) PATH="$$MILLRACE_CACHE/python/bin:$$PATH"
WITH_CONSOLE_TOOLS := $(WITH_TOOLS) PATH="$$MILLRACE_CACHE/console/node_modules/.bin:$$PATH"
BENCH := --manifest-path bench/Cargo.toml
# What is measured is built as `make dist` builds it.
SHIPPED := $(CARGO_TARGET_DIR)/shipped
# The simulation would give tokio a clock that can be paused, which is slower to read.
BUILD_HARNESS := cargo build --release --workspace --exclude millrace-simulation --locked
SCRIPTS := .ci/run $(wildcard scripts/*) tests/cluster tests/interop/install tests/kube-sandbox $(wildcard examples/*/demo* examples/*/*.sh)
EVERY_CHART_OPTION := --set 'watchNamespaces={shop},tls.secretName=own,networkPolicy.enabled=true' \
	--set logs.format=json,tracing.endpoint=http://collector:4317,tracing.protocol=grpc \
	--set 'expose.type=LoadBalancer,expose.hosts={mq.example.com},rbac.connectGroups={staff},rbac.tenantLists={customers}' \
	--set operator.priorityClassName=high,operator.podAnnotations.team=platform,assignedUserIds=true \
	--set kafka.enabled=true,kafka.advertise=mq.example.com:9094,kafka.createTopics=true \
	--set metrics.sidecarPort=9464,metrics.dashboard.enabled=true \
	--set metrics.podMonitor.enabled=true,metrics.podMonitor.labels.release=prometheus \
	--set metrics.rules.enabled=true,metrics.rules.labels.release=prometheus

.PHONY: help build dist record-release audit demo demo-kubernetes crds lint test test-clients test-console test-kafka test-kubernetes test-simulation test-upgrade test-all simulate soak measure bench

help: ## List the targets; each installs what it needs first
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-16s %s\n", $$1, $$2 }' Makefile

build: ## Build millrace, millrace-operator and kubectl-millrace into target/release
	@scripts/setup build
	$(WITH_TOOLS) cargo build --release --locked -p millrace-cli -p millrace-operator -p millrace-plugin -p shop
	@mkdir -p target/release
	@[ "$$CARGO_TARGET_DIR/release" -ef target/release ] || \
		install "$$CARGO_TARGET_DIR/release/millrace" "$$CARGO_TARGET_DIR/release/millrace-operator" \
			"$$CARGO_TARGET_DIR/release/kubectl-millrace" target/release

dist: ## Write the binary archive and the packaged chart to target/dist
	@scripts/setup dist
	$(WITH_TOOLS) scripts/package target/dist

# Optimised, since it shows how long tenants wait.
demo: ## Run the shop on a local broker, upgrading a customer midway; CONSOLE=1 leaves it running with the console
	@scripts/setup demo
	$(WITH_TOOLS) cargo build --release --locked -p millrace-cli -p millrace-operator -p shop
	examples/shop/demo "$$CARGO_TARGET_DIR/release" $(if $(filter-out 0,$(CONSOLE)),--console)

demo-kubernetes: ## Run the shop on a throwaway Kubernetes, upgrading a customer midway
	@scripts/setup kubernetes
	@tests/cluster check
	$(WITH_TOOLS) cargo build --release --locked -p millrace-cli -p millrace-operator -p shop
	examples/shop/demo-kubernetes "$$CARGO_TARGET_DIR/release"

crds: ## Regenerate crds/*.yaml, the chart's copies and docs/reference/fields.md from the Rust types
	@scripts/setup build
	$(WITH_TOOLS) cargo build --workspace --examples --locked
	"$$CARGO_TARGET_DIR/debug/examples/generate"

record-release: ## Record this version's data, schemas and names in tests/compatibility
	@scripts/setup build
	$(WITH_TOOLS) cargo build --workspace --all-targets --locked
	$(WITH_TOOLS) cargo test --workspace --locked --test compatibility -- --ignored

audit: ## Check the dependencies' licences, sources and advisories
	@scripts/setup audit
	$(WITH_TOOLS) PATH="$$MILLRACE_CACHE/deny/bin:$$PATH" cargo deny --locked check $(CHECKS)

lint: ## Check formatting, clippy, the scripts, the Python code, the console, the chart and its alerts
	@scripts/setup lint
	$(WITH_TOOLS) cargo fmt --all --check
	$(WITH_TOOLS) rustfmt --check --edition 2024 fuzz/src/*.rs fuzz/fuzz_targets/*.rs
	$(WITH_TOOLS) cargo fmt $(BENCH) --check
	$(WITH_TOOLS) cargo clippy --workspace --all-targets --locked -- -D warnings
	$(WITH_TOOLS) cargo clippy --workspace --test clients --test kubernetes --test planted --test upgrade --locked -- -D warnings
	$(WITH_TOOLS) cargo clippy $(BENCH) --all-targets --locked -- -D warnings
	shellcheck --external-sources $(SCRIPTS)
	$(WITH_PYTHON) ruff check --no-cache examples/python tests/kafka
	$(WITH_PYTHON) ruff format --no-cache --check examples/python tests/kafka
	$(WITH_PYTHON) mypy --strict --cache-dir "$$CARGO_TARGET_DIR/mypy" examples/python
	$(WITH_PYTHON) ruff check --no-cache examples/outbox tests/interop
	$(WITH_PYTHON) ruff format --no-cache --check examples/outbox tests/interop
	$(WITH_PYTHON) mypy --strict --cache-dir "$$CARGO_TARGET_DIR/mypy" examples/outbox tests/interop
	$(WITH_CONSOLE_TOOLS) tsc --project tests/console
	$(WITH_CONSOLE_TOOLS) eslint --max-warnings 0 --config tests/console/eslint.config.js broker/console/assets tests/console
	$(WITH_TOOLS) helm lint --strict charts/millrace
	$(WITH_TOOLS) helm lint --strict charts/millrace $(EVERY_CHART_OPTION)
	$(WITH_TOOLS) helm template millrace charts/millrace $(EVERY_CHART_OPTION) >/dev/null
	$(WITH_TOOLS) promtool check rules charts/millrace/monitoring/alerts.yaml
	$(WITH_TOOLS) promtool test rules tests/alerts.yaml

# The tests start other packages' binaries, which `cargo test` alone does not build.
# Most of them wait for processes, so more run at once than two cores would suggest.
test: lint ## Lint, then run the unit, property and process tests
	@scripts/setup test
	$(WITH_TOOLS) cargo build --workspace --all-targets --locked
	$(WITH_TOOLS) RUST_TEST_THREADS=$${RUST_TEST_THREADS:-4} cargo test --workspace --locked

test-clients: ## Test the clients that are generated from openapi.yaml
	@scripts/setup clients
	$(WITH_TOOLS) cargo build --workspace --all-targets --locked
	$(WITH_TOOLS) cargo test --workspace --locked --test clients

test-console: ## Test the console in headless Chromium
	@scripts/setup console
	$(WITH_TOOLS) cargo build --workspace --all-targets --locked
	$(WITH_TOOLS) MILLRACE_BIN="$$CARGO_TARGET_DIR/debug/millrace" node --test --test-reporter=spec tests/console/console.test.js

test-kafka: ## Test the Kafka listener with confluent-kafka, kafka-python and kcat: make test-kafka [ARGS='-k share']
	@scripts/setup kafka
	$(WITH_TOOLS) cargo build --workspace --all-targets --locked
	$(WITH_TOOLS) MILLRACE_BIN="$$CARGO_TARGET_DIR/debug/millrace" PYTHONDONTWRITEBYTECODE=1 \
		"$$MILLRACE_CACHE/kafka/bin/python" -m pytest tests/kafka $(ARGS)

test-simulation: simulate ## Simulate 100 seeds, and test that each bug that is planted in the brokers is found
	$(WITH_TOOLS) MILLRACE_SIMULATE="$$CARGO_TARGET_DIR/simulation/simulate" cargo test --workspace --locked --test planted

test-kubernetes: ## Test the chart and the operator on a throwaway Kubernetes
	@scripts/setup kubernetes
	$(WITH_TOOLS) cargo build --workspace --all-targets --locked
	$(WITH_TOOLS) cargo test --workspace --locked --test kubernetes

# The test on Kubernetes runs after the others, since it needs most of the machine.
test-upgrade: ## Test upgrading from the last release, rolling back and finalizing
	@scripts/setup kubernetes
	$(WITH_TOOLS) cargo build --workspace --all-targets --locked
	scripts/build-previous
	$(WITH_TOOLS) RUST_TEST_THREADS=$${RUST_TEST_THREADS:-3} cargo test --workspace --locked --test upgrade -- --skip helm::
	$(WITH_TOOLS) cargo test --workspace --locked --test upgrade -- helm::

# The simulation's results do not depend on its speed, so it runs while the other tests wait. It has a process group of
# its own, which ends with the recipe.
test-all: SHELL := bash
test-all: ## Run every test: those of `make test`, of the simulation, of clients, of the console, of Kafka's clients, of upgrades and on Kubernetes
	$(MAKE) lint
	log=$$(mktemp); set -m; nice -n 19 $(MAKE) test-simulation </dev/null >"$$log" 2>&1 & set +m; \
		trap 'kill -- -$$!; exit 1' INT TERM; \
		$(MAKE) -j1 --assume-old=lint test test-clients test-console test-kafka test-upgrade test-kubernetes; status=$$?; \
		wait $$! || status=1; cat "$$log"; rm "$$log"; exit $$status

.PHONY: interop
interop: ## Run Kafka's Java client, Connect, Debezium and librdkafka's own tests against this build
	@scripts/setup interop
	$(WITH_TOOLS) cargo build --workspace --all-targets --locked
	$(WITH_TOOLS) python3 -B -m unittest discover --verbose --start-directory tests/interop
	$(WITH_TOOLS) python3 -B tests/interop/librdkafka.py

simulate: ## Simulate whole clusters under faults: make simulate [SEED=n] [SEEDS=k] [PLANT=bug]
	@scripts/setup build
	$(WITH_TOOLS) cargo build --profile simulation --locked -p millrace-simulation
	"$$CARGO_TARGET_DIR/simulation/simulate" $(if $(SEED),--seed $(SEED)) --seeds $(or $(SEEDS),$(if $(SEED),1,100)) \
		$(if $(PLANT),--plant $(PLANT))

soak: ## Run the fault harness: make soak [DURATION=20m] [SEED=n]
	@scripts/setup build
	$(WITH_TOOLS) $(BUILD_HARNESS)
	"$$CARGO_TARGET_DIR/release/soak" $(if $(DURATION),--duration $(DURATION)) $(if $(SEED),--seed $(SEED))

measure: ## Repeat a measurement of docs/design/measurements.md: make measure NAME=failover
	@scripts/setup build
	scripts/build-standalone "$(SHIPPED)"
	$(WITH_TOOLS) $(BUILD_HARNESS)
	install "$$CARGO_TARGET_DIR/release/measure" "$$CARGO_TARGET_DIR/release/shop" "$(SHIPPED)"
	$(WITH_TOOLS) "$(SHIPPED)/measure" $(NAME)

# The peers come with a Perl and an OpenSSL of their own, so they are on PATH only here.
bench: ## Measure beside Valkey, NATS and RabbitMQ: make bench [ROWS=publish,drain] [RUNS=5] [SECS=3] [ARGS=--help]
	@scripts/setup bench
	scripts/build-standalone "$(SHIPPED)"
	$(WITH_TOOLS) cargo test $(BENCH) --release --locked --quiet
	$(WITH_TOOLS) cargo build $(BENCH) --release --locked
	$(WITH_TOOLS) PATH="$$MILLRACE_CACHE/peers/bin:$$PATH" exec "$$CARGO_TARGET_DIR/release/millrace-bench" \
		$(ROWS) $(if $(RUNS),--runs $(RUNS)) $(if $(SECS),--seconds $(SECS)) $(ARGS)
