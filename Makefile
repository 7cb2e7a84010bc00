PYTHON ?= python3.15
# Where torch comes from. The usual build brings 4 GB for CUDA; https://download.pytorch.org/whl/cpu has none.
TORCH_INDEX ?=
BIN := .venv/bin
INSTALLED := .venv/.installed
# Several times as fast as pip. It reads none of pip's settings: name a mirror in UV_DEFAULT_INDEX.
INSTALL := UV_HTTP_TIMEOUT=300 $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt
# The rest is compiled at once, because e2e's pods mount torch where they cannot write.
SELDOM_IMPORTED := /(tests?|testing|transformers/models)/
# Or each process that a test starts would compile DIN again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup chromium demo test lint e2e bench generate upgrade

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(if $(TORCH_INDEX),$(INSTALL) --no-deps torch --index-url '$(TORCH_INDEX)')
	$(INSTALL) --editable . --group dev
	-$(BIN)/python -m compileall -qq -j 0 -x '$(SELDOM_IMPORTED)' .venv/lib
	touch $@

demo: setup
	$(BIN)/python examples/demo.py

# The tests use the valkey-server on PATH, or else this one.
VALKEY := $(if $(shell command -v valkey-server),,.tools/valkey/bin/valkey-server)
ACTIONLINT := $(or $(shell command -v actionlint),.tools/actionlint/bin/actionlint)

.tools/valkey/bin/valkey-server .tools/actionlint/bin/actionlint:
	@command -v micromamba >/dev/null || { \
		echo 'This needs $(@F) on PATH, or micromamba to install it from conda-forge.' >&2; exit 1; }
	micromamba create --yes --quiet --prefix $(abspath $(@D)/..) --override-channels --channel conda-forge $(@F)

# For the page's tests, which are skipped without it.
chromium:
	@if command -v chromium || command -v chromium-browser || command -v google-chrome; then :; \
	elif [ "$$(id -u)" = 0 ] && grep -qsx ID=debian /etc/os-release; then .ci/apt-install chromium; \
	else echo "Chromium is not on PATH, so the page is not tested. On Debian: sudo apt-get install chromium" >&2; \
	fi >/dev/null

# conda-forge has none. This takes it from Debian's package without installing that, and so needs no root.
PROMTOOL := $(if $(shell command -v promtool),,.tools/promtool/usr/bin/promtool)
OWN_APT := apt-get -qq -o Dir::State::Lists=$(CURDIR)/.tools/promtool/lists -o Dir::Cache=$(CURDIR)/.tools/promtool

.tools/promtool/usr/bin/promtool:
	@command -v apt-get >/dev/null || { echo 'This needs promtool on PATH; it comes with Prometheus.' >&2; exit 1; }
	mkdir -p .tools/promtool/lists/partial
	$(OWN_APT) update
	cd .tools/promtool && { $(OWN_APT) download promtool 2>/dev/null || $(OWN_APT) download prometheus; }
	dpkg-deb --fsys-tarfile .tools/promtool/*.deb | tar -x -C .tools/promtool ./usr/bin/promtool

test: setup chromium $(VALKEY) $(PROMTOOL)
	$(BIN)/pytest -q --numprocesses=2 --dist=loadfile --no-loadscope-reorder

lint: setup $(ACTIONLINT)
	$(ACTIONLINT) .github/workflows/*.yaml
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

e2e: setup
	e2e/run.sh $(ARGS)

bench: setup $(VALKEY)
	$(BIN)/python -m benchmarks.compare
	$(BIN)/python -m benchmarks.compare --servers din vllm llama din-int8 llama-q8
	$(BIN)/python -m benchmarks.compare --servers din-split din-ngram --workloads editing writing batch
	$(BIN)/python -m benchmarks.compare --servers din-split --workloads prefill prefix --latency
	benchmarks/wide.sh
	$(BIN)/python -m benchmarks.bandwidth
	$(BIN)/python -m benchmarks.footprint
	$(BIN)/python -m benchmarks.features
	$(BIN)/python -m benchmarks.overload
	$(BIN)/python -m benchmarks.tls
	$(BIN)/python -m benchmarks.clients
	$(BIN)/python -m benchmarks.pauses
	$(BIN)/python -m benchmarks.slow_links
	$(BIN)/python -m benchmarks.draft
	$(BIN)/python -m benchmarks.adapters
	$(BIN)/python -m benchmarks.tuning
	$(BIN)/python -m benchmarks.learning
	$(BIN)/python -m benchmarks.draft_learning
	$(BIN)/python -m benchmarks.soak
	$(BIN)/din bench parallel
	$(BIN)/din bench overhead
	$(BIN)/python -m benchmarks.affinity
	$(BIN)/python -m benchmarks.separation
	$(BIN)/python -m benchmarks.store
	$(BIN)/python -m benchmarks.fleet
	$(BIN)/python -m benchmarks.metering
	$(BIN)/python -m benchmarks.rounding
	$(BIN)/python -m benchmarks.planning
	$(BIN)/python -m benchmarks.loading
	$(BIN)/python -m benchmarks.start
	$(BIN)/python -m benchmarks.cascade
	e2e/run.sh --bench

# Rewrites the files that are made from din.proto and from the resources' schema.
generate: setup
	$(BIN)/python -m grpc_tools.protoc -Iruntime --python_out=runtime --pyi_out=runtime \
		--grpc_python_out=runtime din/transport/din.proto
	$(BIN)/python -m din.spec.generate

# Moves the checkout and the images to the latest release of each library. torch chooses its own for CUDA.
upgrade: setup
	$(BIN)/pip install --quiet --upgrade --upgrade-strategy eager --editable . --group dev
	{ echo '# Written by `make upgrade`.'; $(BIN)/pip freeze --exclude-editable | \
		sed -E '/^(nvidia|cuda)-/d; s/\+.*//'; } >constraints.txt
