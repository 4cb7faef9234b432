# apache-flink runs on Python 3.11 and 3.12, so take the first of those that works.
PYTHON ?= $(shell for p in python3 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(sys.version_info[:2] not in [(3, 11), (3, 12)])' 2>/dev/null \
	&& echo $$p && break; done)
BIN := .venv/bin
# PyFlink listens on every interface, so whatever starts it gets a network of its own.
PYTEST := scripts/loopback $(BIN)/pytest
FLINK_JARS := from spanner_sink.flink.jar import flink_jars; print(*flink_jars(), sep=":")

.PHONY: setup java demo test test-newest test-slow test-failover test-replication \
	test-flink-2.0 soak lint bench bench-loader bench-quiet

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@test -n "$(PYTHON)" || { echo "Python 3.11 or 3.12 is needed: make PYTHON=/path/to/it"; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[flink,test,lint]'
	touch $@

# The core without Flink, whose pins hold pyarrow, protobuf and grpcio back.
.venv-newest/installed: pyproject.toml
	$(PYTHON) -m venv .venv-newest
	.venv-newest/bin/pip install --quiet --upgrade --upgrade-strategy eager \
		--editable '.[test]' polars duckdb
	touch $@

java:
	@"$${JAVA_HOME:+$$JAVA_HOME/bin/}java" -version >/dev/null 2>&1 || { \
		echo "Flink needs Java 17. Install it with one of:"; \
		echo "  sudo apt-get install openjdk-17-jdk-headless"; \
		echo "  brew install --cask temurin@17"; exit 1; }

demo: java setup
	scripts/loopback $(BIN)/spanner-sink demo

test: java setup
	$(PYTEST) --numprocesses 2 --dist loadgroup

test-newest: .venv-newest/installed
	SPANNER_SINK_TEST_ENGINE=embedded scripts/loopback .venv-newest/bin/pytest --numprocesses 2 \
		tests/encoding tests/writer tests/files tests/conformance tests/test_dead_letters.py

test-slow: setup
	$(PYTEST) -m slow --ignore tests/flink --ignore tests/soak --ignore tests/end_to_end

test-failover: java setup
	$(BIN)/python -m tests.flink.gateway
	$(PYTEST) -m slow tests/flink

# The oldest Flink that is supported. PyFlink's own pins suit it too, so only Flink is replaced.
.venv-flink-2.0/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-flink-2.0
	.venv-flink-2.0/bin/pip install --quiet --constraint constraints.txt --editable '.[flink,test]'
	.venv-flink-2.0/bin/pip install --quiet --no-deps apache-flink==2.0.0 apache-flink-libraries==2.0.0
	touch $@

test-flink-2.0: java .venv-flink-2.0/installed
	.venv-flink-2.0/bin/python -m tests.flink.gateway
	scripts/loopback .venv-flink-2.0/bin/pytest -m 'slow or not slow' tests/flink

test-replication: java setup
	$(BIN)/python -m tests.end_to_end.install
	$(PYTEST) -m slow -s tests/end_to_end

soak: setup
	$(PYTEST) -m slow -s tests/soak

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@# Janino, which builds the jar, needs the casts that javac calls redundant.
	javac -Werror -Xlint:all,-cast,-path -proc:none --release 11 -d build/java \
		-cp "$$($(BIN)/python -c '$(FLINK_JARS)')" src/spanner_sink/flink/java/*.java

bench: java setup
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	scripts/loopback $(BIN)/python -m benchmarks

bench-loader: setup
	scripts/loopback $(BIN)/python -m benchmarks.loader_scale

bench-quiet: java setup
	scripts/loopback $(BIN)/python -m benchmarks.quiet_stream
