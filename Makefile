PYTHON ?= python3
BIN := .venv/bin

# Packages are installed without bytecode, so Python must keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

# The backend that `gramway up` would pick, unless ARGS, BACKEND or GRAMWAY_BACKEND names another.
NAMED := $(patsubst --backend=%,%,$(filter --backend=%,$(subst --backend ,--backend=,$(strip $(ARGS)))))
NATIVE := $(if $(filter Darwin-arm64,$(shell uname -s)-$(shell uname -m)),mlx,llamacpp)
BACKEND ?= $(or $(GRAMWAY_BACKEND),$(NATIVE))
CHOSEN := $(shell echo '$(or $(NAMED),$(BACKEND))' | tr A-Z a-z)
$(if $(filter llamacpp mlx,$(CHOSEN)),,$(error The backend is llamacpp or mlx, not $(CHOSEN)))

MODELS := $(patsubst --model=%,%,$(filter --model=%,$(subst --model ,--model=,$(strip $(ARGS)))))
# Under another name, since make runs a line that holds $(MAKE) even in a dry run.
SUBMAKE := $(MAKE)
PREFETCH :=

.PHONY: up install mlx-vision constraints test check lint .env .venv/.dev

up: PREFETCH := --prefetch $(if $(MODELS)$(GRAMWAY_MODEL),no-model,all)
up: install
ifeq ($(CHOSEN)$(wildcard .venv/.with-mlx-vision)$(filter --text-only,$(ARGS)),mlx)
	@if $(BIN)/python -m gramway.models.can_see $(MODELS) $$GRAMWAY_MODEL; then $(SUBMAKE) mlx-vision; fi
endif
	GRAMWAY_BACKEND=$(CHOSEN) exec $(BIN)/gramway up $(ARGS)

# The installer does only what is missing or out of date, so these targets always run it.
install: | $(BIN)/pip
	@$(BIN)/python -m installer $(CHOSEN) $(PREFETCH)

# What MLX needs for a model that can see. It is large, so `up` installs it only for such a model.
mlx-vision: | $(BIN)/pip
	@$(BIN)/python -m installer mlx-vision

# Pin the newest versions that pyproject.toml allows, as found in an environment of their own.
constraints:
	rm -rf .venv/newest && $(PYTHON) -m venv .venv/newest
	.venv/newest/bin/python -m installer --repin llamacpp mlx dev
	rm -rf .venv/newest

# More processes than 2 cores, since many tests wait. tests/conftest.py groups and orders the tests.
PYTEST := $(BIN)/pytest --dist loadgroup --no-loadscope-reorder

test: .venv/.dev
	$(PYTEST) --numprocesses 4 $(ARGS)

check: .venv/.dev .venv/.tools
	$(PYTEST) --numprocesses 2 tests/checks $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Secrets for docker-compose.yml and for Kubernetes. What the file has already is kept.
.env:
	@touch $@ && chmod 600 $@ && { [ -z "$$(tail -c1 $@)" ] || echo >> $@; }
	@for name in GRAMWAY_API_KEY REDIS_PASSWORD GRAFANA_PASSWORD; do grep -q "^$$name=" $@ || \
	  echo "$$name=$$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')" >> $@; done
	@echo "The secrets are in .env."

$(BIN)/pip:
	@command -v $(PYTHON) >/dev/null || { echo "$(PYTHON) is not installed. Gramway needs Python 3.11 or later." >&2; exit 1; }
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Gramway needs Python 3.11 or later. Name one, as in: make up PYTHON=python3.12")'
	@$(PYTHON) -c 'import ensurepip, venv' 2>/dev/null || { echo "This Python can't make a virtual environment. On Debian or Ubuntu, run: sudo apt install $(notdir $(PYTHON))-venv" >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.dev: | $(BIN)/pip
	@$(BIN)/python -m installer llamacpp mlx dev

# Apart, since it needs another release of jsonschema-rs than Gramway does.
.venv/.tools:
	$(PYTHON) -m venv .venv/tools
	.venv/tools/bin/pip install --quiet --no-compile schemathesis==4.32.5
	@touch $@
