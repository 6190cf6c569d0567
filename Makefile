PYTHON ?= python3
# What `make bench` runs: a module of benchmarks/, such as executor, fabrics, launch or network.
WHAT ?= mappers
# How many tests run at once.
JOBS ?= 2
PYTEST = .venv/bin/pytest --numprocesses=$(JOBS) --dist=worksteal
COMPILED := $(shell grep -rlx --include='*.py' 'import cython' placer)

.PHONY: install-check schemas demo test test-integrations bench notebooks clean

demo: .venv-demo/installed
	.venv-demo/bin/placer map examples/program.json --cluster pcie-bridged-8

# The linters and the quick tests. These start placer hundreds of times, and where Python is told to
# write no bytecode, each start would compile it anew.
test: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	.venv/bin/python -m compileall -q placer
	$(PYTEST) --ignore=tests/integrations

# The slow tests: real launchers and networks, the manual's pages, the examples and the notebooks.
test-integrations: .venv/frameworks-installed
	$(PYTEST) tests/integrations

# Installs from a wheel and from git into fresh environments, and uses each.
install-check:
	PYTHON=$(PYTHON) bash .ci/install-check

bench: .venv/bench-installed
	.venv/bin/python -m benchmarks.$(WHAT) $(ARGS)

notebooks: .venv/installed
	.venv/bin/python notebooks/refresh.py

.venv-demo/installed: pyproject.toml setup.py $(shell find placer topologies -name '*.py' -o -name '*.toml')
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet .
	touch $@

# The compiled modules are built in place, and again whenever one of them changes.
.venv/installed: pyproject.toml setup.py $(COMPILED)
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet torch==2.13.0
	.venv/bin/pip install --quiet --editable '.[dev]'
	touch $@

# A group installs without compiling placer again, as an extra would.
.venv/frameworks-installed: .venv/installed
	.venv/bin/pip install --quiet 'pip>=25.1'
	.venv/bin/pip install --quiet --group frameworks
	touch $@

.venv/bench-installed: .venv/installed
	.venv/bin/pip install --quiet --editable '.[bench]'
	touch $@

# Refreshes docs/schemas/ after a change to a file format.
schemas: .venv/installed
	for name in program cluster mapping; do .venv/bin/placer schema $$name -o docs/schemas/$$name.json; done

# The README's example.
MEGATRON = --tensor-model-parallel-size 2 --pipeline-model-parallel-size 2 --num-layers 32 \
  --hidden-size 4096 --num-attention-heads 32 --seq-length 4096 --micro-batch-size 1 \
  --global-batch-size 64 --bf16
docs/before-after.png: .venv/installed $(wildcard placer/report/plots/*.py)
	.venv/bin/placer model -- torchrun --nproc-per-node 4 pretrain_gpt.py $(MEGATRON) | \
	  .venv/bin/placer plot - --cluster examples/workstation.txt --kind machine -o $@

clean:
	rm -rf .venv .venv-demo build *.egg-info
	find placer -name '*.so' -delete
