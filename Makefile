PYTHON ?= python3
BIN := .venv/bin
# The sandbox lends every .venv* directory to its pods, which have no network.
OLDEST_RAY := .venv-ray251
TORCHFT := .venv-torchft
DLROVER := .venv-dlrover
UV := .venv-uv
TENSORBOARD := .venv-tensorboard
MODELS := .venv-models
# Other releases of the frameworks, and libraries that build on them, for PYTHONPATH.
FRAMEWORKS := $(patsubst tests/adapters/requirements/%.txt,.venv-%/.installed,$(wildcard tests/adapters/requirements/*.txt))
EXAMPLE_TESTS := tests/e2e/test_examples.py
MOUNTED_JOB_TESTS := tests/mounts/test_cluster.py
RAY_DATA_TESTS := tests/e2e/test_ray_data.py
SANDBOX_TESTS := tests/deploy/test_sandbox.py

.DEFAULT_GOAL := help
.PHONY: $(shell sed -n 's/^\([a-z0-9-]*\):.*\#\# .*/\1/p' Makefile)

help: ## List these targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' Makefile | expand -t 17

setup: .venv/.installed ## Build .venv, with the project installed as editable

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Python 3.11 or newer is needed: name one with PYTHON=..." >&2; exit 1; }
	$(PYTHON) -m venv .venv

# pip would compile on one core. Some packages ship files that no Python compiles, hence `|| true`.
.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile -c constraints.txt -e '.[dev]'
	$(BIN)/python -W ignore -m compileall -qq -j0 .venv/lib || true
	@touch $@

# Ray alone: put first on PYTHONPATH, it uses the libraries of .venv.
$(OLDEST_RAY)/.installed: | .venv/.installed
	rm -rf $(OLDEST_RAY)
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --target $(OLDEST_RAY) ray==2.51.2
	@touch $@

# torchft, for PYTHONPATH too. It does not import with a newer OpenTelemetry, and this one needs an
# older protobuf than .venv has.
$(TORCHFT)/.installed: tests/replicas/requirements.txt | .venv/.installed
	rm -rf $(TORCHFT)
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --target $(TORCHFT) -r $<
	@touch $@

$(DLROVER)/.installed: benchmarks/peers/state/dlrover.txt | .venv/.installed
	rm -rf $(DLROVER)
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --target $(DLROVER) -r $<
	@touch $@

# Apart from .venv, whose pods must install with pip, and whose frameworks would log to TensorBoard.
$(UV)/.installed $(TENSORBOARD)/.installed: .venv-%/.installed: constraints.txt | .venv/.installed
	rm -rf $(@D)
	$(BIN)/pip install --quiet --disable-pip-version-check --target $(@D) -c constraints.txt $*
	@touch $@

$(FRAMEWORKS): .venv-%/.installed: tests/adapters/requirements/%.txt | .venv/.installed
	rm -rf $(@D)
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --target $(@D) -r $<
	@touch $@

# The pretrained model of examples/transformers.
$(MODELS)/.installed: | .venv/.installed
	$(BIN)/hf download --quiet --cache-dir $(MODELS) sentence-transformers/all-MiniLM-L6-v2 \
		config.json model.safetensors special_tokens_map.json tokenizer.json tokenizer_config.json
	@touch $@

tools: ## Install the sandbox's programs: Kubernetes, Helm, containerd
	@hack/install-tools

lint: setup ## Check style, types and import layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test-unit: setup tools $(OLDEST_RAY)/.installed ## Test the logic, with loopback as the only network
	hack/offline $(BIN)/pytest tests/unit

test-agent: setup $(OLDEST_RAY)/.installed $(UV)/.installed ## Test real agents and workers, with no cluster
	hack/offline $(BIN)/pytest --numprocesses=2 --dist=loadfile tests/agent tests/ray

test-e2e: setup tools ## Test the operator on a cluster, in a sandbox of its own
	hack/sandbox run pytest tests/e2e --ignore=$(EXAMPLE_TESTS) --ignore=$(RAY_DATA_TESTS)

test-deploy: setup tools ## Test the chart and the demo
	hack/sandbox run pytest tests/deploy --ignore=$(SANDBOX_TESTS)

test-examples: setup tools $(MODELS)/.installed ## Train the examples that the demo does not (slow)
	hack/sandbox run pytest $(EXAMPLE_TESTS)

test-ray-data: setup tools ## Feed workers from Ray Data, through a restart (slow)
	hack/sandbox run pytest $(RAY_DATA_TESTS)

test-sandbox: setup tools ## Start, crash and end the sandbox itself (slow)
	hack/sandbox run pytest $(SANDBOX_TESTS)

test-backends: setup tools ## Train once with JAX, TensorFlow, XGBoost and LightGBM (slow; not in `test`)
	hack/test-backends

test-schedulers: setup tools ## Check queues and gangs against the CRDs in UPSTREAM_CRDS=DIR (slow; not in `test`)
	@test -d "$(UPSTREAM_CRDS)" || \
		{ echo "Set UPSTREAM_CRDS to a directory with the four schedulers' CRDs: see docs/reference/tested.md" >&2; exit 1; }
	UPSTREAM_CRDS="$(abspath $(UPSTREAM_CRDS))" hack/sandbox run pytest tests/schedulers

test-replicas: setup tools $(TORCHFT)/.installed ## Fail and heal replica groups with torchft (slow; not in `test`)
	hack/sandbox run pytest tests/replicas

test-programs: setup tools ## Train Transformers, Lightning and a torch loop under each launcher, through faults (slow)
	hack/sandbox run pytest tests/programs

test-adapters: setup tools $(OLDEST_RAY)/.installed $(FRAMEWORKS) ## Drain, rescue and resume Transformers, Lightning and plain loops, with no cluster (slow)
	hack/offline $(BIN)/pytest tests/adapters

test-sharing: setup tools ## Run 20 jobs on 8 advertised GPUs, and elastic ones on changing room (slow)
	hack/sandbox run pytest tests/sharing

test-clusters: setup tools ## Meet GPUs' resources, policies, runtimes and broken pods (slow)
	hack/sandbox run pytest tests/clusters

test-diagnosis: setup tools ## Name stalled, slow and failing ranks, and leave bad nodes (slow)
	hack/sandbox run pytest tests/diagnosis

test-mounts: setup tools ## Keep runs on mounted buckets, and on mounts that cache as NFS does (slow)
	hack/offline $(BIN)/pytest tests/mounts --ignore=$(MOUNTED_JOB_TESTS)
	hack/sandbox run pytest $(MOUNTED_JOB_TESTS)

test-gpu: setup ## Train, restart and save on this machine's NVIDIA GPU, with no cluster (not in `test`)
	hack/offline $(BIN)/pytest tests/gpu

test-availability: setup tools ## Crash, upgrade and cut off the operator and the API server under a job (slow)
	hack/sandbox run pytest tests/availability

test-upgrade: setup tools ## Upgrade from the release under running jobs, and resume its runs (slow)
	hack/sandbox run pytest tests/upgrade

test-platform: setup tools ## Install by Helm and kustomize, and test GitOps, tenants and Prometheus (slow)
	hack/sandbox run pytest tests/platform

images: tools ## Build the operator's and the workers' images
	hack/build-images

test-images: setup images ## Run a job from those two images alone (slow)
	hack/sandbox run pytest tests/images

test-cli: setup tools $(TENSORBOARD)/.installed ## Use the command line, the Python client and the manual on a cluster (slow)
	hack/sandbox run pytest tests/cli

test-install: setup tools ## Install from a wheel and from Git, and train with each (slow)
	hack/test-install

# Side by side, since a cluster's tests mostly wait. Each suite's output appears when it ends.
test: ## Set up, lint, and run test-unit, test-agent, test-e2e and test-deploy
	$(MAKE) --jobs=2 setup tools $(OLDEST_RAY)/.installed $(UV)/.installed lint
	$(MAKE) --jobs=3 --keep-going --output-sync=target test-agent test-e2e test-deploy test-unit

simulate: setup ## Drive the controller through 100,000 random histories and 1,000 contests (slow)
	$(BIN)/python -m tests.unit.operator.controller.simulation 100000
	$(BIN)/python -m tests.unit.operator.controller.cluster 1000

chaos: setup tools ## Train through 269 random faults, and compare the weights (slow)
	hack/sandbox run pytest tests/chaos --capture=no --show-capture=no

bench: setup tools $(DLROVER)/.installed ## Measure against torchrun, an Indexed Job, Ray Train, DCP and DLRover (slow); CASES=...
	hack/sandbox run sh -fc 'hack/install-chart && python -m benchmarks.peers $(CASES)'

bench-submit: setup tools ## Time `submit` of 200 MiB of code, and `logs --tail` of 1 GiB
	hack/sandbox run sh -c 'hack/install-chart && python -m benchmarks.submit'

bench-resize: setup tools ## Time the pause in training when an elastic job resizes
	hack/sandbox run sh -c 'hack/install-chart && python -m benchmarks.resize'

bench-check: setup tools ## Time the check of the nodes, with one slow link among four pods
	hack/sandbox run sh -c 'hack/install-chart && python -m benchmarks.node_check'

bench-replicas: setup tools $(TORCHFT)/.installed ## Time the survivors' pause when a replica group is lost
	hack/sandbox run sh -c 'hack/install-chart && python -m benchmarks.replica_pause'

bench-stragglers: setup tools ## Time the naming of a slow rank, and count false alarms (slow); STAGES=...
	hack/sandbox run sh -fc 'hack/install-chart && python -m benchmarks.stragglers $(STAGES)'

bench-scale: setup tools ## Measure the operator with 10,000 simulated pods (slow); STAGES=...
	$(BIN)/python -m benchmarks.scale $(STAGES)

generate: setup tools ## Regenerate the CRD and other generated files
	$(BIN)/python hack/generate.py
	hack/render-kustomize

demo: setup tools ## Train Transformers and Lightning on two nodes, kill a worker, watch them recover
	@hack/sandbox run hack/demo

sandbox: setup tools ## Leave a cluster running, with the operator installed, for your own jobs
	@hack/sandbox up >/dev/null
	@hack/sandbox exec hack/install-chart || { hack/sandbox down; exit 1; }
	@echo 'The sandbox is up, and trainshed is running in it.'
	@echo '  hack/sandbox exec kubectl apply -f examples/digits/trainjob.yaml'
	@echo '  hack/sandbox exec kubectl get tj --watch'
	@echo '  hack/sandbox exec bash      # a shell with kubectl and helm'
	@echo '  make sandbox-down           # end it'

sandbox-down: ## End that cluster and remove its state
	@hack/sandbox down
