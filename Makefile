PYTHON ?= python3
UV := .uv/bin/uv
SYNC := $(UV) sync --frozen --inexact --compile-bytecode --quiet --no-python-downloads --python $(PYTHON)
BIN := .venv/bin

.PHONY: serve test lint bench openapi lock wheel

serve: .venv/runtime
	$(BIN)/estimable serve

test: .venv/dev
	$(BIN)/pytest -q

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Some workloads only: make bench WORKLOADS="ols factorial"
bench: .venv/bench
	MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=64000000000 $(BIN)/python benchmarks/run.py $(WORKLOADS)

openapi: .venv/runtime
	$(BIN)/estimable openapi > openapi/openapi.json

lock: $(UV)
	$(UV) lock

wheel: $(UV)
	$(UV) build --wheel --no-python-downloads --python $(PYTHON)

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet uv==0.14.0

.venv/runtime: uv.lock | $(UV)
	$(SYNC) --no-dev
	@touch $@

.venv/dev .venv/bench: .venv/%: uv.lock | $(UV)
	$(SYNC) --group $*
	@touch $@
