PYTHON ?= python3
BIN := .venv/bin

# The backend that `gramway up` would pick, unless ARGS, BACKEND or GRAMWAY_BACKEND names another.
NAMED := $(patsubst --backend=%,%,$(filter --backend=%,$(subst --backend ,--backend=,$(strip $(ARGS)))))
NATIVE := $(if $(filter Darwin-arm64,$(shell uname -s)-$(shell uname -m)),mlx,llamacpp)
BACKEND ?= $(or $(GRAMWAY_BACKEND),$(NATIVE))
CHOSEN := $(shell echo '$(or $(NAMED),$(BACKEND))' | tr A-Z a-z)
$(if $(filter llamacpp mlx,$(CHOSEN)),,$(error The backend is llamacpp or mlx, not $(CHOSEN)))

# llama.cpp builds for this CPU, and for CUDA where there are both the toolkit and a GPU. On a Mac
# it builds for Metal by itself. The wheel is kept, in a folder named for all that it depends on.
CUDA := $(shell command -v nvcc >/dev/null && nvidia-smi -L 2>/dev/null | grep -q 'GPU 0' && echo -DGGML_CUDA=ON)
BUILD_ARGS := $(strip -DMTMD_VIDEO=OFF $(CUDA) $(CMAKE_ARGS))
TRIM := -DCMAKE_PROJECT_llama.cpp_INCLUDE="$(CURDIR)/worker-llamacpp/build.cmake"
LLAMA := $(shell grep -o 'llama-cpp-python==[0-9.]*' pyproject.toml)
BUILD := $(shell { echo '$(LLAMA) $(BUILD_ARGS)'; c++ -march=native -dM -E - </dev/null; } 2>&1 | sort | cksum | cut -d' ' -f1)
WHEELS := $(or $(GRAMWAY_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/gramway)/wheels/$(BUILD)

MODELS := $(patsubst --model=%,%,$(filter --model=%,$(subst --model ,--model=,$(strip $(ARGS)))))
# Under another name, since make runs a line that holds $(MAKE) even in a dry run.
SUBMAKE := $(MAKE)

.PHONY: up install mlx-vision test check lint .env

up: install
ifeq ($(CHOSEN)$(wildcard .venv/.with-mlx-vision)$(filter --text-only,$(ARGS)),mlx)
	@if $(BIN)/python -m gramway.models.can_see $(MODELS) $$GRAMWAY_MODEL; then $(SUBMAKE) mlx-vision; fi
endif
	GRAMWAY_BACKEND=$(CHOSEN) exec $(BIN)/gramway up $(ARGS)

install: .venv/.with-$(CHOSEN) $(wildcard .venv/.with-mlx-vision)

# What MLX needs for a model that can see. It is large, so `up` installs it only for such a model.
mlx-vision: .venv/.with-mlx-vision

test: .venv/.dev
	$(BIN)/pytest --numprocesses 3 --dist loadgroup $(ARGS)

check: .venv/.dev .venv/.tools
	LLAMA_WHEELS="$(WHEELS)" $(BIN)/pytest tests/checks $(ARGS)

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
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Gramway needs Python 3.11 or later. Name one, as in: make up PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.llama-$(BUILD): | $(BIN)/pip
	@ls "$(WHEELS)"/*.whl >/dev/null 2>&1 || { \
	  echo "Building llama.cpp ($(BUILD_ARGS)). It takes some minutes, once."; \
	  CMAKE_ARGS='$(BUILD_ARGS) $(TRIM)' $(BIN)/pip wheel --no-deps --no-cache-dir \
	    --no-binary llama-cpp-python --wheel-dir "$(WHEELS)" $(LLAMA); }
	$(BIN)/pip install --no-deps --force-reinstall "$(WHEELS)"/*.whl
	@rm -f .venv/.llama-* && touch $@

.venv/.with-llamacpp: .venv/.llama-$(BUILD)

.venv/.with-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[$*]'
	@touch $@

# Apart, since it needs another release of jsonschema-rs than Gramway does.
.venv/.tools: | $(BIN)/pip
	$(PYTHON) -m venv .venv/tools
	.venv/tools/bin/pip install 'schemathesis>=4.32,<5'
	@touch $@

.venv/.dev: pyproject.toml .venv/.llama-$(BUILD)
	$(BIN)/pip install --editable '.[llamacpp,mlx,dev]'
	@touch $@ .venv/.with-llamacpp .venv/.with-mlx .venv/.with-mlx-vision
