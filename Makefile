# Every target sets up .venv first. It needs only Python 3.11 or newer.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
INSTALLED := .venv/.installed
# More arguments for the tests, the benchmarks or the tables, as in `make test ARGS='-k ranges'`.
ARGS ?=
NEWEST_PYTHON := 3.15
NEWEST := .venv-newest
PARALLEL := -n auto --maxprocesses 8 --dist worksteal
QUICK := -m 'not integration and not real and not slow'
# Many container images set this. Each command that a test starts would then compile pandas and all of bisect again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test-quick test test-newest-python test-real test-slow coverage lint reference bench results results-exports

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/make \1:\t\2/p' Makefile | expand -t 26

# The script is our own, so it may run without a sandbox on a machine that has none.
demo: $(INSTALLED) ## Bisect a real regression, on the CPU
	$(BIN)/bisect run module_children_reorder --good 2.3.1 --bad 2.6.0 --device cpu --backend auto,local

test-quick: $(READY) ## Run the tests that build no environment and need no network
	$(BIN)/pytest $(PARALLEL) $(QUICK) $(ARGS)

test: $(READY) ## Run those, and whole searches on tiny stand-ins for torch
	$(BIN)/pytest $(PARALLEL) $(ARGS)

test-newest-python: $(NEWEST)/.ready ## Run the quick tests on the newest Python, which it fetches
	$(NEWEST)/bin/pytest $(PARALLEL) $(QUICK) $(ARGS)

test-real: $(READY) ## Run the tests that download real torch builds
	$(BIN)/pytest $(PARALLEL) -m 'real and not slow' $(ARGS)

test-slow: $(READY) ## Run the tests that are too long for CI
	$(BIN)/pytest -m slow $(ARGS)

coverage: $(READY) ## Run the tests, and write what they cover to htmlcov/
	$(BIN)/pytest $(PARALLEL) --cov --cov-report=html --cov-report=term:skip-covered $(ARGS)

reference: $(READY) ## Write docs/reference.md from the declarations of the options and variables
	$(BIN)/python docs/make_reference.py

lint: $(READY) ## Check style, types, the direction of imports and the workflows
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python .ci/actionlint.py

bench: $(READY) ## Run the benchmarks
	$(BIN)/python benchmarks/run.py $(ARGS)

results: $(READY) ## Make the published tables again
	$(BIN)/python results/make.py $(ARGS)

results-exports: $(READY) ## Measure again which releases export which C++ symbols
	$(BIN)/python results/exports.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo 'bisect needs Python 3.11 or newer. Name one: make PYTHON=python3.12' >&2; exit 1; }
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

$(READY): EXTRAS := [dev]
$(READY) $(INSTALLED): pyproject.toml | $(BIN)/python
	.ci/install '.$(EXTRAS)'
	@touch $@

# With that Python's own pip, since an older pip may not run on it.
$(NEWEST)/.ready: Makefile $(READY)
	"$$($(BIN)/python .ci/fetch_python.py $(NEWEST_PYTHON))" -m venv --clear $(NEWEST)
	$(NEWEST)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --editable '.[test]'
	@touch $@
