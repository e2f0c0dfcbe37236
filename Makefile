PYTHON ?= python3
BIN := .venv/bin
# A folder with containerd 1.7 or later, for the tests of DRA.
CONTAINERD ?= .venv/containerd

# The order of sets is part of a seeded history.
test test-unit test-oldest: export PYTHONHASHSEED = 0

.PHONY: install demo bench test test-unit test-install test-node test-image test-cluster test-training images test-gpu test-oldest test-argocd test-clients guard lint crds lock screenshot

install: .venv/.installed

.venv/.installed: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/berth demo

# Three workers keep two cores busy, since the integration tests often wait.
test: install
	$(BIN)/pytest --numprocesses 3 --dist loadfile --durations 20

# Starts no cluster, and downloads none.
test-unit: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/unit

# The chart, and the tests that lean most on the API server and the Job controller, on the oldest Kubernetes.
OLDEST := $(addprefix tests/chart/test_chart_,release.py replicas.py) \
	$(addprefix tests/integration/test_,crds.py admission.py retries.py submit.py)
test-oldest: install
	BERTH_KUBERNETES=1.30 $(BIN)/pytest $(OLDEST)

# Needs the package index: installs a wheel and the last commit afresh, and runs the demo from each.
test-install: install
	$(BIN)/pytest -m install tests/install

# Needs root, cgroup v1 and the Debian packages that .ci/run names.
test-node: install guard $(CONTAINERD)
	$(BIN)/python -c 'from berth.sandbox.binaries import ensure_binaries; ensure_binaries()'
	tests/node/with-node.sh $(BIN)/pytest -m node tests/node
	PATH="$(abspath $(CONTAINERD)):$$PATH" tests/node/with-node.sh $(BIN)/pytest -m dra_node tests/node

.venv/containerd: | install
	tests/node/containerd.sh $@

# These three need root, Debian with the packages that .ci/run names, and the package indexes.
images: build/images/release.tar build/images/today.tar

test-image: build/images/today.tar
	$(BIN)/pytest -m image tests/image

# It needs cgroup v1 too. Each test starts from what the last one left, so the first failure ends it.
test-cluster: images
	$(BIN)/python -c 'from berth.sandbox import binaries as b; b.ensure_binaries(); b.ensure_tool("helm")'
	tests/node/with-node.sh $(BIN)/pytest -m cluster --exitfirst --durations 10 tests/cluster

# As test-cluster, and micromamba for CoreDNS. PYTHON must be of the same version as Debian's python3.
test-training: build/images/base.tar build/torch build/coredns
	$(BIN)/python -c 'from berth.sandbox.binaries import ensure_binaries; ensure_binaries()'
	tests/node/with-node.sh $(BIN)/pytest -m training --capture no tests/cluster/test_training.py

build/torch: | install
	$(BIN)/pip install --quiet --target $@ torch==2.13.0

build/coredns:
	micromamba create --quiet --yes --prefix $(abspath $@) --channel conda-forge coredns

build/images/%.tar: tests/image/build.py | install
	$(BIN)/python -m tests.image.build $*

build/images/release.tar: build/images/base.tar tests/release/versions.py
build/images/today.tar: build/images/base.tar Dockerfile .dockerignore pyproject.toml requirements.lock \
	$(wildcard $(shell git ls-files --cached --others --exclude-standard examples guard operator 2>/dev/null))

# Needs git, redis-server, redis-cli, ip and user namespaces. The programs are fetched before the network is closed.
test-argocd: install
	$(BIN)/python -c 'from berth.sandbox.binaries import *; ensure_binaries(); ensure_tool("helm3"); ensure_tool("argocd")'
	unshare --map-root-user --net sh -c 'ip link set lo up && $(BIN)/pytest -m argocd tests/chart'

# Needs Java 17 or later, and the package index for the first run.
test-clients: install .venv/clients/.installed
	$(BIN)/pytest -m clients tests/clients

.venv/clients/.installed: | install
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet pyspark==4.3.0 dask-kubernetes==2026.3.0
	touch $@

# Needs an idle NVIDIA card, and in PYTHON the packages that docs/isolation.md names. It installs nothing.
test-gpu:
	PYTHONPATH=$(CURDIR)/operator$(PYTHONPATH:%=:%) $(PYTHON) -m pytest -m gpu tests/gpu

# Takes about two hours, and wants an idle machine. OPENB is the folder of the trace; see docs/performance.md.
bench: install
	$(BIN)/python -m benchmarks.speed; speed=$$?; \
	$(BIN)/python -m benchmarks.defragmentation $(if $(OPENB),--openb $(OPENB)) || speed=1; \
	$(BIN)/python -m benchmarks.ui || speed=1; \
	$(if $(OPENB),$(BIN)/python -m benchmarks.packing $(OPENB),echo "Packing is left out: set OPENB") && exit $$speed

guard:
	$(MAKE) -C guard

lint: install node_modules/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m berth.api.crds --check crds
	$(BIN)/python -m berth.chart --check helm/berth
	npm run --silent lint

# Only the checks of the browser code need Node.js, 18.18 or later.
node_modules/.installed: package.json package-lock.json
	npm ci --silent
	touch $@

# Needs chromium and chromedriver, as the tests and the benchmark of `berth ui` do.
screenshot: install
	$(BIN)/python -m tests.ui.screenshots docs/ui.png

crds: install
	$(BIN)/python -m berth.api.crds crds
	$(BIN)/python -m berth.chart helm/berth

# Needs uv.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml --output-file requirements.lock
