VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test test-slow lint bench docs venv

demo: $(VENV)/.installed
	$(BIN)/fmlp demo

test: $(VENV)/.installed-test
	$(BIN)/pytest

test-slow: $(VENV)/.installed-test
	$(BIN)/pytest -m slow

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Daft requires older releases of pyarrow and tqdm, so the benchmarks have an environment of their own.
bench:
	@scripts/create_venv.sh .venv-bench
	@grep -vE '^(pyarrow|tqdm)==' constraints.txt >.venv-bench/constraints.txt
	.venv-bench/bin/python -m pip install --quiet --constraint .venv-bench/constraints.txt --editable '.[bench,test]'
	.venv-bench/bin/python -m benchmarks.extract $(ARGS)

docs: $(VENV)/.installed
	$(BIN)/python -m scripts.generate_docs

# Checked on every call, so that an environment with another Python version is replaced.
venv:
	@scripts/create_venv.sh $(VENV)

$(VENV)/pyvenv.cfg: venv ;

$(VENV)/.installed: pyproject.toml constraints.txt $(VENV)/pyvenv.cfg
	@echo "Installing into $(VENV); the first time takes a few minutes."
	$(INSTALL) .
	@touch $@

$(VENV)/.installed-%: pyproject.toml constraints.txt $(VENV)/pyvenv.cfg
	@echo "Installing the '$*' extra into $(VENV)."
	$(INSTALL) '.[$*]'
	@touch $@ $(VENV)/.installed
