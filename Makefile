PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
INSTALL := "$(BIN)/python" -m pip install --quiet --constraint envs/requirements.lock
RUN := PATH="$(BIN):$$PATH"

.PHONY: demo install test lint docs bench lock

demo: .venv/installed
	$(RUN) kqfold run --quiet rules

install: .venv/installed

test: .venv/installed-dev
	$(RUN) pytest --numprocesses auto --dist loadfile --no-loadscope-reorder

lint: .venv/installed-dev
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) snakefmt --check Snakefile rules
	$(RUN) mypy

docs: .venv/installed-docs
	$(RUN) sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs . site
	@echo "The manual is site/index.html"

# For example: make bench BENCH="commands:small rules:small". See docs/speed.md.
bench: .venv/installed-dev
	$(RUN) python -m benchmarks.bench $(BENCH)

# Record the versions now in .venv. torch's build, CPU or CUDA, is left to pip.
lock:
	"$(BIN)/python" -m pip list --format=freeze --exclude-editable --exclude pip | sed 's/^\(torch==[0-9.]*\).*/\1/' > envs/requirements.lock

.venv/installed: pyproject.toml envs/requirements.lock
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "kqfold needs Python 3.11 or later: make PYTHON=...")'
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/installed-docs: .venv/installed
	$(INSTALL) --editable '.[docs]'
	touch $@

# dmri-pcconv is a reference for tests. One of its dependencies no longer builds, and its layers don't need it.
.venv/installed-dev: .venv/installed
	$(INSTALL) --editable '.[dev]'
	$(INSTALL) --no-deps dmri-pcconv
	touch $@
