PYTHON ?= python3
NOMAD ?= 1.11
BIN := .venv/bin
# Appended, so that a server already on PATH is the one used.
export PATH := $(PATH):$(CURDIR)/.servers/bin:$(CURDIR)/.servers/debian/usr/bin

.PHONY: demo bench bench-pool bench-commands bench-sim bench-adaptive differential
.PHONY: differential-placement bench-plan bench-history bench-trace bench-sizing bench-rightsize
.PHONY: bench-overload test test-quick contract fuzz-parsers lint run servers go-modules constraints

demo: .venv/installed
	@$(BIN)/autoscaler demo $(ARGS)

# More workers than cores, since the tests on real servers mostly wait.
test: lint servers go-modules
	$(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

test-quick: .venv/installed
	$(BIN)/pytest --numprocesses auto --dist worksteal -m "not slow" $(ARGS)

# The contract suite on another Nomad from conda-forge, as in `make contract NOMAD=1.7`.
contract: .venv/installed .tools/nomad-$(NOMAD)/bin/nomad
	PATH="$(CURDIR)/.tools/nomad-$(NOMAD)/bin:$$PATH" $(BIN)/pytest tests/contract $(ARGS)

.tools/nomad-%/bin/nomad:
	micromamba create --yes --quiet --prefix "$(CURDIR)/.tools/nomad-$*" \
		--override-channels --channel conda-forge 'nomad=$*'

# ARGS="-seconds 600 TARGET" fuzzes one parser for longer.
fuzz-parsers: .venv/installed .tools/atheris
	PYTHONPATH="$(CURDIR)/.tools/atheris" $(BIN)/python -m tests.fuzz.run $(ARGS)

.tools/atheris: | .venv/installed
	$(BIN)/pip install --quiet --target $@ atheris

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

run: .venv/installed
	$(BIN)/autoscaler agent -config conf/agent.hcl $(ARGS)

# PEER=path runs a nomad-autoscaler binary through the same steps. Linux only.
bench: .venv/installed servers
	$(BIN)/python -m tests.bench.scale $(if $(PEER),--peer "$(PEER)") $(ARGS)

# Compares its scale calls, metrics, exit codes and lock with those of PEER.
differential: .venv/installed servers
	$(BIN)/python -m tests.bench.differential --peer "$(PEER)" $(ARGS)

bench-overload: .venv/installed servers
	$(BIN)/python -m tests.bench.overload $(ARGS)

# The placement model against Nomad's scheduler, and what one decision costs.
differential-placement: .venv/installed servers
	$(BIN)/python -m tests.bench.placement $(ARGS)

bench-plan: .venv/installed
	$(BIN)/python -m tests.bench.plan $(ARGS)

# What node groups cost for the tasks of TRACE=file.csv. ARGS=--help lists the options.
bench-trace: .venv/installed
	$(BIN)/python -m tests.bench.trace $(if $(TRACE),"$(TRACE)") $(ARGS)

# The sizing advice beside VPA's and KRR's, for the jobs of TRACE=file.csv.
bench-sizing: .venv/installed
	$(BIN)/python -m tests.bench.sizing $(if $(TRACE),"$(TRACE)") $(ARGS)

bench-rightsize: .venv/installed servers
	$(BIN)/python -m tests.bench.rightsize $(ARGS)

bench-history: .venv/installed servers
	$(BIN)/python -m tests.bench.history $(ARGS)

bench-pool: .venv/installed
	$(BIN)/python -m tests.bench.pool $(if $(PEER),--peer "$(PEER)")

bench-commands: .venv/installed
	$(BIN)/python -m tests.bench.commands

# TRACE=file.csv replays a trace of your own for the memory figure.
bench-sim: .venv/installed
	$(BIN)/python -m tests.bench.simulation $(TRACE)

# TRACES="a.csv b.csv" adds traces of your own to the generated ones. It needs a C compiler.
bench-adaptive: .venv/installed
	$(BIN)/python -m tests.bench.adaptive $(ARGS) $(TRACES)

.venv/installed: pyproject.toml .ci/constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint .ci/constraints.txt --editable '.[dev]'
	touch $@

# The end-to-end tests' servers. Debian's InfluxDB and VictoriaMetrics are unpacked, because
# installing them would start services; apt gets lists of its own, so that this needs no root.
servers:
	@if command -v nomad >/dev/null && command -v prometheus >/dev/null && command -v jq >/dev/null; then :; \
	elif command -v micromamba >/dev/null; then \
		rm -rf "$(CURDIR)/.servers" && micromamba create --yes --quiet --prefix $(CURDIR)/.servers \
			--override-channels --channel conda-forge 'nomad=1.11' prometheus jq; \
	else echo "No nomad, prometheus and jq on PATH, and no micromamba to install them with."; fi
	@$(call unpack,influxd,influxdb)
	@$(call unpack,victoria-metrics,victoria-metrics)

# A program, and the Debian package that has it.
unpack = if command -v $(1) >/dev/null; then :; \
	elif command -v apt-get >/dev/null; then ( \
		work=$$(mktemp -d) && trap 'rm -rf "$$work"' EXIT && cd "$$work" && mkdir partial && \
		apt="apt-get -qq -o Dir::State::Lists=$$work -o Dir::Cache=$$work" && \
		apt="$$apt -o APT::Sandbox::User=$$(id -un)" && \
		{ $$apt update; $$apt download $(2); } && mkdir -p "$(CURDIR)/.servers" && \
		dpkg-deb --extract $(2)_*.deb "$(CURDIR)/.servers/debian" \
	) || echo "No $(1) on PATH, and apt-get could not download $(2)."; \
	else echo "No $(1) on PATH, and no apt-get to download it with."; fi

# What the tests' Go plugins are built on. The tests themselves stay on loopback.
go-modules:
	@if command -v go >/dev/null; then cd tests/plugins/go/plugin && go mod download; \
	else echo "No go on PATH, so the tests of plugin binaries will skip."; fi

# Pins the newest versions that pyproject.toml allows.
constraints:
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/pip freeze --exclude-editable > .ci/constraints.txt
